from pathlib import Path
from typing import Annotated

from msgspec import Meta

from ssd.config.data import DataSettings
from ssd.config.runtime import SmallCount
from ssd.core.spec import Count, Record


class ComparePeersConfig(Record, frozen=True):
    """Time ssd-suite and its peers in turns, on the same work and threads.

    python scripts/compare_peers.py works=[scoring,annotations,startup]
    python scripts/compare_peers.py works=[ssdlite320,ssd300,offline_ssd300] coco_root=DIR ssdlite320=A.pt ssd300=B.pt
    python scripts/compare_peers.py works=[recipe,equal_time] data.root=DIR
    python scripts/compare_peers.py works=[training,augmentation] coco_root=DIR
    python scripts/compare_peers.py works=[cuda]
    python scripts/compare_peers.py works=[preset] data.root=DIR preset=B.pt stock_state=C.pt
    """

    works: tuple[str, ...] | None
    rounds: Count
    seconds: Annotated[float, Meta(gt=0)]
    threads: SmallCount | None
    device: str
    output_dir: Path | None
    data: DataSettings
    coco_root: Path | None
    ssdlite320: Path | None
    ssd300: Path | None
    everyday: Path | None
    preset: Path | None
    stock_state: Path | None
    scoring_images: Count
    annotation_images: Count
