from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from ssd.config.adapter import AdapterSettings
from ssd.config.runtime import RuntimeSettings
from ssd.core.spec import TILE_OVERLAP, Count, Fraction, Record, TileSide


class PredictOptions(Record, frozen=True, kw_only=True):
    """The arguments of `Predictor.predict`."""

    min_score: Fraction | dict[str | int, Fraction] | None = None
    classes: tuple[str | int, ...] | None = None
    iou: Fraction | None = None
    max_detections: Count | None = None
    agnostic: bool | None = None
    tile: TileSide | None = None
    tile_overlap: Annotated[float, Meta(ge=0, le=0.75)] = TILE_OVERLAP


class PredictConfig(RuntimeSettings, frozen=True, kw_only=True):
    """Detect objects in an image, a folder, a glob, a video, a camera or a stream.

    python scripts/predict.py source=photo.jpg
    python scripts/predict.py weights=export/model.xml source=photos classes=[cat,dog] min_score.cat=0.3
    python scripts/predict.py weights=checkpoints/best.pt source=clip.mp4 min_score=0.6
    python scripts/predict.py weights=export/model_int8.xml source=rtsp://camera/stream max_frames=1000
    python scripts/predict.py weights=export/model_int8.xml 'source=survey/**/*.jpg' tile=640 draw=false
    python scripts/predict.py weights=checkpoints/best.pt source=unlabelled format=coco
    """

    weights: Path | None
    adapter: AdapterSettings | None = None
    source: str | int | None
    output_dir: Path | None
    draw: bool
    format: Literal["coco", "yolo", "voc"] | None
    max_frames: Count | None
    reconnect_seconds: Annotated[float, Meta(ge=0)]
    min_score: Fraction | dict[str | int, Fraction] | None
    classes: tuple[str | int, ...] | None
    iou: Fraction | None
    max_detections: Count | None
    agnostic: bool | None
    tile: TileSide | None
    tile_overlap: Annotated[float, Meta(ge=0, le=0.75)]

    def __post_init__(self) -> None:
        if self.source in (None, ""):
            raise ValueError("source must be set")

    def predict_options(self) -> PredictOptions:
        return PredictOptions(**{name: getattr(self, name) for name in PredictOptions.__struct_fields__})
