from pathlib import Path
from typing import ClassVar

from ssd.config.adapter import AdapterSettings
from ssd.core.spec import Record


class InspectConfig(Record, frozen=True):
    """Print a model file's inputs, outputs, classes and settings.

    ssd inspect export/model.xml
    """

    positional: ClassVar[str] = "weights"
    weights: Path | None
    adapter: AdapterSettings | None = None

    def __post_init__(self) -> None:
        if self.weights is None:
            raise ValueError("give a checkpoint or an export: ssd inspect FILE")
