from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from ssd.config.data import DataSettings
from ssd.config.model import ModelSettings
from ssd.config.runtime import RuntimeSettings

Scenario = Literal["single_stream", "multi_stream", "server", "offline"]
Scope = Literal["mlperf", "end_to_end"]


class BenchmarkSettings(RuntimeSettings, frozen=True, kw_only=True):
    scenarios: Annotated[tuple[Scenario, ...], Meta(min_length=1)]
    modes: Annotated[tuple[Literal["performance", "accuracy"], ...], Meta(min_length=1)]
    profile: Literal["quick", "official"]
    quick_seconds: Annotated[float, Meta(gt=0, le=3600)]
    scope: Scope
    latency_bound_ms: Annotated[float, Meta(gt=0, le=600_000)]


class BenchmarkConfig(BenchmarkSettings, frozen=True, kw_only=True):
    """Time a model in MLPerf Inference's four scenarios with LoadGen, and score it.

    python scripts/benchmark.py weights=model_int8.xml data.root=DIR
    python scripts/benchmark.py weights=best.pt data.root=DIR runtime=openvino scenarios=[offline]
    python scripts/benchmark.py model=mlperf_ssd300 device=cuda      # untrained weights
    python scripts/benchmark.py --multirun weights=best.pt data.root=DIR runtime=torch,openvino,onnxruntime
    """

    weights: Path | None
    model: ModelSettings | None = None
    untrained_classes: Annotated[int, Meta(ge=1, le=100_000)]
    output_dir: Path | None
    data: DataSettings

    def __post_init__(self) -> None:
        if (self.weights is None) == (self.model is None):
            raise ValueError("give either weights=FILE, or model=NAME for untrained weights")
