from pathlib import Path
from typing import Any

from ssd.spec import NmsSettings, Record, Side


class ModelSettings(Record, frozen=True):
    """A file in `configs/model`. What is null there is fitted to the training data."""

    architecture: str
    options: dict[str, Any]
    pretrained: bool
    backbone_file: Path | None
    input_size: tuple[Side, Side] | None
    preprocess: tuple[dict[str, Any], ...]
    nms: NmsSettings
