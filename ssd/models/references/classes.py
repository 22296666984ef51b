"""The class names of the public data sets that the reference models were trained on."""

from importlib import resources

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
