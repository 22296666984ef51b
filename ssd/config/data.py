from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from ssd.core.spec import Record


class SplitFiles(Record, frozen=True):
    """Where one split is, for a folder that does not say."""

    annotations: Path | None
    images: Path | None


class DataSettings(Record, frozen=True):
    """`configs/data/default.yaml`."""

    root: Path | None
    layout: Literal["auto", "coco", "voc", "yolo"]
    split: Literal["train", "val", "test", "all"]
    val_fraction: Annotated[float, Meta(gt=0, lt=1)]
    split_seed: int
    names: Path | None
    train: SplitFiles
    val: SplitFiles
    test: SplitFiles

    def splits(self) -> dict[str, SplitFiles]:
        return {"train": self.train, "val": self.val, "test": self.test}
