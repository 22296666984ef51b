from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, structs

from ssd.config.adapter import AdapterSettings
from ssd.core.spec import Count, Fraction, ModelSpec, Record

RuntimeName = Literal["auto", "torch", "openvino", "onnxruntime"]
Precision = Literal["auto", "fp32", "bf16", "fp16", "int8"]
SmallCount = Annotated[int, Meta(ge=1, le=4096)]


class RuntimeSettings(Record, frozen=True, kw_only=True):
    """How a model is run. A root config inherits these as top-level keys, and `tune` writes them."""

    runtime: RuntimeName = "auto"  # auto follows the file's type
    device: str = "auto"
    precision: Precision = "fp32"  # auto is the fastest that is native to the device
    threads: SmallCount | None = None  # CPU threads in all
    streams: SmallCount | None = None  # batches in flight at once
    batch_size: SmallCount | None = None
    cache_dir: Path | None = None  # where OpenVINO keeps compiled models

    def runtime_options(self) -> dict[str, Any]:
        """These settings without a subclass's own, as arguments for `open_runtime`."""
        return {name: getattr(self, name) for name in RuntimeSettings.__struct_fields__}


class NmsChanges(Record, frozen=True, kw_only=True):
    """Settings of NMS in place of a model's own. None keeps one."""

    iou: Fraction | None = None
    max_detections: Count | None = None
    agnostic: bool | None = None

    def applied_to(self, spec: ModelSpec) -> ModelSpec:
        changes = {name: value for name, value in structs.asdict(self).items() if value is not None}
        if self.max_detections and spec.nms.candidate_scope == "image":
            changes["candidates"] = max(spec.nms.candidates, self.max_detections)
        return structs.replace(spec, nms=structs.replace(spec.nms, **changes))


class Loading(NamedTuple):
    """All that a back end is told when it opens a file."""

    settings: RuntimeSettings
    throughput: bool = False  # whether what is unset is chosen for many images, or for the latency of one
    nms: NmsChanges = NmsChanges()
    adapter: AdapterSettings | None = None
