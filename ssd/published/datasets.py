"""The official data sets, and whether a split is the whole of one."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import resources

from ssd.structures import Split

UNUSED = "unused-"


def coco_classes_by_id() -> list[str]:
    """A name for each id from 0 to 90, as torchvision's models have a column for each."""
    from torchvision.models.detection import SSD300_VGG16_Weights

    names = SSD300_VGG16_Weights.COCO_V1.meta["categories"]
    return [name if number and name != "N/A" else f"{UNUSED}{number}" for number, name in enumerate(names)]


def coco_classes() -> list[str]:
    return [name for name in coco_classes_by_id() if not name.startswith(UNUSED)]


def open_images_classes() -> list[str]:
    return resources.files(__package__).joinpath("openimages_classes.txt").read_text("utf-8").splitlines()


def voc_classes() -> list[str]:
    vehicles = ["aeroplane", "bicycle", "boat", "bus", "car", "motorbike", "train"]
    indoor = ["bottle", "chair", "diningtable", "pottedplant", "sofa", "tvmonitor"]
    return sorted(["person", "bird", "cat", "cow", "dog", "horse", "sheep", *vehicles, *indoor])


@dataclass(frozen=True)
class OfficialSet:
    name: str
    classes: Callable[[], list[str]]
    images: dict[str, int]  # by split
    boxes: dict[str, int]  # by split, crowds included, where the count is published

    def departures(self, split: Split) -> list[str]:
        """How `split`, as it was read, differs from the official one in its counts or its class names."""
        if split.name not in self.images:
            return [f"{self.name} has no annotated {split.name} split"]
        for unit, found, official in (
            ("images", len(split), self.images[split.name]),
            ("boxes", len(split.boxes), self.boxes.get(split.name, len(split.boxes))),
        ):
            if found != official:
                return [f"{split.name} has {found:,} {unit}, where {self.name} has {official:,}"]
        if set(split.classes) != set(self.classes()):
            return [f"{split.name} does not have the classes of {self.name}"]
        return []


COCO = OfficialSet("COCO 2017", coco_classes, {"train": 118_287, "val": 5_000}, {"train": 860_001, "val": 36_781})
OPEN_IMAGES = OfficialSet("MLPerf's Open Images", open_images_classes, {"train": 1_170_301, "val": 24_781}, {})
VOC07 = OfficialSet("VOC 2007", voc_classes, {"train": 5_011, "val": 4_952}, {"train": 15_662, "val": 14_976})
