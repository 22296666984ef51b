from pathlib import Path
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from ssd.core.spec import Record


class DownloadDataConfig(Record, frozen=True):
    """Fetch a public data set from its publisher. Run it again to resume.

    python scripts/download_data.py bccd
    python scripts/download_data.py coco output_dir=/datasets/coco
    """

    positional: ClassVar[str] = "name"

    name: Literal["bccd", "voc", "coco", "coco_val"]
    mirror: Annotated[str, Meta(pattern="^https?://")] | None
    output_dir: Path | None
