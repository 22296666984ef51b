"""The time of each layer, in one form for every back end."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

# As OpenVINO, ONNX Runtime and torch's profiler spell them.
_SPELLINGS = {
    "fp32": ("f32", "float"),
    "fp16": ("f16", "float16", "c10::Half"),
    "bf16": ("bfloat16", "c10::BFloat16"),
    "fp64": ("f64", "double"),
    "int8": ("i8", "signed char"),
    "uint8": ("u8", "unsigned char"),
    "int32": ("i32", "int"),
    "int64": ("i64", "long int"),
}


class Layer(Struct):
    name: str
    kind: str
    ms: float
    precision: str  # of what it computes on
    kernel: str


def precision_name(spelling: str) -> str:
    return next((name for name, spellings in _SPELLINGS.items() if spelling in spellings), spelling)


def mean_by_name(calls: Iterable[Layer], runs: int) -> list[Layer]:
    """Each layer's time in one of `runs`, in the order of their first calls."""
    layers: dict[str, Layer] = {}
    for call in calls:
        layer = layers.setdefault(call.name, replace(call, ms=0.0))
        layer.ms += call.ms / runs
    return list(layers.values())
