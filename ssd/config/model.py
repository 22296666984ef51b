from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from ssd.core.code import Code
from ssd.core.spec import Count, Fraction, NmsSettings, Record, Side, TileSide


class NmsChoices(NmsSettings, frozen=True):
    """Limits that are None follow the most crowded training image."""

    candidates: Count | None  # type: ignore[assignment]
    max_detections: Count | None  # type: ignore[assignment]


class ModelSettings(Record, frozen=True):
    """A file in `configs/model`. What is null there is fitted to the training data."""

    architecture: str
    options: dict[str, Any]
    pretrained: bool | str  # or `imagenet`, or a published detector whose backbone is taken
    backbone_file: Path | None
    input_size: tuple[Side, Side] | None
    preprocess: tuple[dict[str, Any], ...]
    nms: NmsChoices
    input_scale: Annotated[float, Meta(ge=0.25, le=4)] = 1.0  # times the sides that are fitted to the data
    tile: Literal["auto"] | TileSide | None = None
    backbone: Code | None = None
    given: tuple[str, ...] | None = None  # with `weights`: the dotted keys here that win over the checkpoint's

    @property
    def borrowed_from(self) -> str | None:
        return self.pretrained if isinstance(self.pretrained, str) and self.pretrained != "imagenet" else None


class LossSettings(Record, frozen=True):
    matching: Literal["aligned", "best", "ties"]
    positive_iou: Fraction
    negative_iou: Fraction
    negatives_per_positive: Annotated[int, Meta(ge=0)]
    min_negatives: Annotated[int, Meta(ge=0)]
    box: Literal["giou", "smooth_l1", "l1"]
    box_weight: Annotated[float, Meta(ge=0)]
    normalize: Literal["batch", "image"]
    criterion: Code | None = None
