"""The preprocessing steps that a spec can hold. `ssd.preprocess.steps` has what each does to the pixels.

A step's fields are named after the attributes of the torchvision transforms that it stands for.
"""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta

from ssd.errors import SsdError

MAX_INPUT_SIDE = 8192

Interpolation = Literal["nearest", "nearest-exact", "bilinear", "bicubic"]
_Length = Annotated[int, Meta(ge=1, le=MAX_INPUT_SIDE)]
_Margin = Annotated[int, Meta(ge=0, le=MAX_INPUT_SIDE)]
_Grey = Annotated[float, Meta(ge=-255, le=255)]


class _Step(msgspec.Struct, frozen=True, tag_field="op", forbid_unknown_fields=True, omit_defaults=True): ...


class Resize(_Step, frozen=True, tag="resize"):
    """To a (height, width), or by the shorter and longer edges. With neither, to the network's input size."""

    interpolation: Interpolation
    antialias: bool
    size: _Length | Annotated[tuple[_Length, ...], Meta(min_length=1, max_length=2)] | None = None
    max_size: _Length | None = None
    in_float: bool = False  # as v1 does on a tensor: bicubic overshoot is not clipped between the passes

    @property
    def sides(self) -> tuple[int, ...]:
        return (self.size,) if isinstance(self.size, int) else self.size or ()


class CenterCrop(_Step, frozen=True, tag="center_crop"):
    size: tuple[_Length, _Length]


class Pad(_Step, frozen=True, tag="pad"):
    padding: _Margin | Annotated[tuple[_Margin, ...], Meta(min_length=1, max_length=4)]
    fill: _Grey | tuple[_Grey, ...] | None = 0
    padding_mode: Literal["constant", "edge", "reflect", "symmetric"] = "constant"


class Grayscale(_Step, frozen=True, tag="grayscale"):
    num_output_channels: Literal[1, 3]
    pillow: bool = False  # round as Pillow does


class ToFloat(_Step, frozen=True, tag="to_float"):
    dtype: Literal["torch.float32"] = "torch.float32"
    scale: bool = True  # divide by 255


class Normalize(_Step, frozen=True, tag="normalize"):
    mean: tuple[float, ...]
    std: tuple[Annotated[float, Meta(gt=0)], ...]


Step = Resize | CenterCrop | Pad | Grayscale | ToFloat | Normalize
_BY_OP = {kind.__struct_config__.tag: kind for kind in get_args(Step)}


def parse_steps(settings: Iterable[Mapping[str, Any]]) -> tuple[Step, ...]:
    """Steps from their form in a config, `{op: NAME, ...}`."""
    steps = []
    for fields in settings:
        op = fields.get("op")
        if op not in _BY_OP:
            raise SsdError(f"unknown preprocessing op {op!r}: choose from {', '.join(_BY_OP)}")
        try:
            steps.append(msgspec.convert(fields, _BY_OP[op]))
        except msgspec.ValidationError as error:
            raise SsdError(f"preprocessing op {op}: {error}") from error
    return tuple(steps)
