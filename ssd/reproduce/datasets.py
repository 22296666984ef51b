"""The official data sets, and whether a split is the whole of one."""

from collections.abc import Callable
from dataclasses import dataclass

from ssd.core.class_lists import coco_classes, open_images_classes, voc_classes
from ssd.core.structures import Split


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
