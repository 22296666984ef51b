from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from ssd.config.adapter import AdapterSettings
from ssd.config.data import DataSettings
from ssd.config.runtime import SmallCount
from ssd.core.spec import Count, Fraction, Record

Positive = Annotated[float, Meta(gt=0)]


class TuneSettings(Record, frozen=True):
    goal: Literal["throughput", "latency"]
    min_ap_ratio: Fraction
    max_latency_ms: Positive | None
    minutes: Positive
    trial_seconds: Positive
    score_images: Count
    runtimes: Annotated[tuple[Literal["openvino", "onnxruntime", "torch"], ...], Meta(min_length=1)]
    device: str
    threads: SmallCount | None


class TuneConfig(TuneSettings, frozen=True):
    """Find the fastest runtime settings on this machine that keep a model's accuracy.

    python scripts/tune.py weights=checkpoints/best.pt data.root=DIR output_dir=tuned
    python scripts/tune.py weights=export/model_int8.xml data.root=DIR max_latency_ms=30 minutes=2
    python scripts/predict.py --config tuned/tuned.yaml source=photos
    """

    weights: Path | None
    output_dir: Path | None
    data: DataSettings
    adapter: AdapterSettings | None = None

    def __post_init__(self) -> None:
        if self.weights is None:
            raise ValueError("give weights=FILE, a checkpoint or an export")
