from pathlib import Path

from ssd.config.model import ModelSettings
from ssd.core.spec import Record


class ImportCheckpointConfig(Record, frozen=True):
    """Convert MLPerf's or torchvision's weights into a checkpoint that every command reads.

    python scripts/import_checkpoint.py model=mlperf_retinanet source=retinanet_model_10.pth
    python scripts/import_checkpoint.py model=ssdlite320 source=COCO_V1
    python scripts/import_checkpoint.py model=ssd300_vgg16 source=mine.pth classes=[cat,dog]
    """

    model: ModelSettings
    source: Path | None
    classes: tuple[str, ...] | None
    output_dir: Path | None

    def __post_init__(self) -> None:
        if self.source is None:
            raise ValueError("source must be set")
