from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from ssd.config.adapter import AdapterSettings
from ssd.config.benchmark import Scenario
from ssd.config.data import DataSettings
from ssd.config.runtime import RuntimeSettings

# MLCommons' scripts put folder names into shell commands as they are.
Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*\Z", max_length=100)]
Test = Literal["TEST01", "TEST04"]


class SubmitConfig(RuntimeSettings, frozen=True, kw_only=True):
    """Make an MLPerf Inference submission, and run MLCommons' checker on it.

    python scripts/submit.py weights=model_int8.xml data.root=DIR mlcommons=CHECKOUT submitter=Acme output_dir=entry
    python scripts/submit.py weights=yolo11l.onnx runtime=openvino data.root=DIR mlcommons=CHECKOUT submitter=Acme
    """

    weights: Path | None
    adapter: AdapterSettings | None = None
    mlcommons: Path | None
    submitter: Name | None
    output_dir: Path | None
    round: Name
    task: Name
    division: Literal["auto", "open", "closed"]
    model_name: Name | None
    system_name: Name | None
    system: dict[str, str | int | float]
    scenarios: Annotated[tuple[Scenario, ...], Meta(min_length=1)]
    tests: tuple[Test, ...]
    profile: Literal["quick", "official"]
    quick_seconds: Annotated[float, Meta(gt=0, le=3600)]
    latency_bound_ms: Annotated[float, Meta(gt=0, le=600_000)]
    user_conf: Path | None
    data: DataSettings

    def __post_init__(self) -> None:
        if missing := [name for name in ("weights", "mlcommons", "submitter") if getattr(self, name) is None]:
            raise ValueError(f"{' and '.join(missing)} must be set")
