from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from ssd.core.code import Code
from ssd.core.spec import BitDepth, ClassChoice, Record

BoxForm = Literal["xywh", "xyxy", "cxcywh", "xywhn", "xyxyn", "cxcywhn"]  # n: as fractions of the image


class SplitFiles(Record, frozen=True):
    """Where one split is, for a folder that does not say."""

    annotations: Path | None
    images: Path | None


class DataSettings(Record, frozen=True):
    """`configs/data/default.yaml`."""

    root: Annotated[tuple[Path, ...], Meta(min_length=1)] | None
    layout: Literal["auto", "coco", "voc", "yolo", "cvat", "labelme", "label_studio", "kitti", "csv"]
    reader: Code | None
    split: Literal["train", "val", "test", "all"]
    val_fraction: Annotated[float, Meta(gt=0, lt=1)]
    split_seed: int
    as_given: bool
    classes: ClassChoice | None
    unlabelled: Literal["auto", "background", "skip"]
    coco_boxes: Literal["auto", BoxForm]
    exif: Literal["auto", "upright", "stored"]
    bit_depth: BitDepth | None
    names: Path | None
    train: SplitFiles
    val: SplitFiles
    test: SplitFiles

    def splits(self) -> dict[str, SplitFiles]:
        return {"train": self.train, "val": self.val, "test": self.test}
