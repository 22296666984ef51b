"""The class names of the public data sets."""

from importlib import resources

NO_CLASS = "N/A"  # a label that stands for the background, or for nothing


def coco_classes_by_id() -> list[str]:
    """A name for each id from 0 to 90, as torchvision's models and DETR have a column for each."""
    return _read("coco_ids.txt")


def coco_classes() -> list[str]:
    return [name for name in coco_classes_by_id() if name != NO_CLASS]


def open_images_classes() -> list[str]:
    return _read("openimages.txt")


def voc_classes() -> list[str]:
    vehicles = ["aeroplane", "bicycle", "boat", "bus", "car", "motorbike", "train"]
    indoor = ["bottle", "chair", "diningtable", "pottedplant", "sofa", "tvmonitor"]
    return sorted(["person", "bird", "cat", "cow", "dog", "horse", "sheep", *vehicles, *indoor])


def _read(name: str) -> list[str]:
    return resources.files(__package__).joinpath(name).read_text("utf-8").splitlines()
