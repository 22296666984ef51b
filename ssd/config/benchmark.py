from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from ssd.config.adapter import AdapterSettings
from ssd.config.data import DataSettings
from ssd.config.model import ModelSettings
from ssd.config.runtime import RuntimeSettings
from ssd.core.spec import Record

Scenario = Literal["single_stream", "multi_stream", "server", "offline"]
Scope = Literal["mlperf", "end_to_end"]
Rate = Annotated[float, Meta(gt=0, le=1e7)]  # images/s


def official_name(scenario: Scenario) -> str:
    """Such as SingleStream."""
    return scenario.title().replace("_", "")


class Seeds(Record, frozen=True):
    """LoadGen's. The defaults are those of MLPerf Inference v6.1."""

    qsl: int = 2085463073848966840
    sample_index: int = 2747215439041700203
    schedule: int = 16159082839903944936

    def __post_init__(self) -> None:
        if not all(0 <= seed < 2**64 for seed in (self.qsl, self.sample_index, self.schedule)):
            raise ValueError("a seed is a whole number from 0 to 2**64 - 1")


class BenchmarkSettings(RuntimeSettings, frozen=True, kw_only=True):
    scenarios: Annotated[tuple[Scenario, ...], Meta(min_length=1)]
    modes: Annotated[tuple[Literal["performance", "accuracy"], ...], Meta(min_length=1)]
    profile: Literal["quick", "official"]
    quick_seconds: Annotated[float, Meta(gt=0, le=3600)]
    scope: Scope
    latency_bound_ms: Annotated[float, Meta(gt=0, le=600_000)]
    server_qps: Rate | None = None
    offline_qps: Rate | None = None
    seeds: Seeds = Seeds()
    user_conf: Path | None = None
    user_conf_model: str = "ssd"
    profile_layers: bool = False


class BenchmarkConfig(BenchmarkSettings, frozen=True, kw_only=True):
    """Time a model in MLPerf Inference's four scenarios with LoadGen, and score it.

    python scripts/benchmark.py weights=model_int8.xml data.root=DIR
    python scripts/benchmark.py weights=best.pt data.root=DIR runtime=openvino scenarios=[offline]
    python scripts/benchmark.py weights=yolo11n.onnx adapter=ultralytics data.root=DIR profile_layers=true
    python scripts/benchmark.py model=mlperf_ssd300 device=cuda      # untrained weights
    python scripts/benchmark.py --multirun weights=best.pt data.root=DIR runtime=torch,openvino,onnxruntime
    """

    weights: Path | None
    adapter: AdapterSettings | None = None
    model: ModelSettings | None = None
    untrained_classes: Annotated[int, Meta(ge=1, le=100_000)]
    output_dir: Path | None
    data: DataSettings

    def __post_init__(self) -> None:
        if (self.weights is None) == (self.model is None):
            raise ValueError("give either weights=FILE, or model=NAME for untrained weights")
