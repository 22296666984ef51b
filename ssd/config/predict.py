from pathlib import Path
from typing import Annotated

from msgspec import Meta

from ssd.config.runtime import RuntimeSettings
from ssd.core.spec import Fraction, Record

TileSide = Annotated[int, Meta(ge=32)]
TileOverlap = Annotated[float, Meta(ge=0, le=0.75)]


class PredictOptions(Record, frozen=True):
    """The arguments of `Predictor.predict`."""

    min_score: Fraction
    tile: TileSide | None
    tile_overlap: TileOverlap


class PredictConfig(RuntimeSettings, frozen=True, kw_only=True):
    """Detect objects in an image, a folder, a glob or a video.

    python scripts/predict.py source=photo.jpg
    python scripts/predict.py weights=export/model.xml source=photo.jpg
    python scripts/predict.py weights=checkpoints/best.pt source=clip.mp4 min_score=0.6
    python scripts/predict.py weights=export/model_int8.xml 'source=survey/**/*.jpg' tile=640 draw=false
    """

    weights: Path | None
    source: Path
    output_dir: Path | None
    min_score: Fraction | None
    draw: bool
    tile: TileSide | None
    tile_overlap: TileOverlap
