from pathlib import Path
from typing import Annotated

from msgspec import Meta

from ssd.config.adapter import AdapterSettings
from ssd.config.data import DataSettings
from ssd.config.runtime import RuntimeSettings


class AuditConfig(RuntimeSettings, frozen=True, kw_only=True):
    """Rank probable mistakes in a data set's labels. It never changes them.

    python scripts/audit.py weights=checkpoints/best.pt data.root=DIR
    python scripts/audit.py weights=export/model.xml data.root=DIR data.split=all shown=300
    """

    weights: Path | None
    adapter: AdapterSettings | None = None
    output_dir: Path | None
    shown: Annotated[int, Meta(ge=1, le=5000)]
    data: DataSettings

    def __post_init__(self) -> None:
        if self.weights is None:
            raise ValueError("give weights=FILE, a checkpoint or an export")
