"""Reading a torchvision evaluation pipeline into the steps that a spec stores."""

from collections.abc import Iterator
from enum import Enum
from typing import Any

import torch
from torch import nn
from torchvision import transforms as v1
from torchvision.transforms import v2

from ssd.core.steps import CenterCrop, Grayscale, Normalize, Pad, Resize, ToFloat, parse_steps
from ssd.errors import SsdError
from ssd.preprocess.graph import output_size

_STEP_OF: dict[type, Any] = {
    **dict.fromkeys([v1.Resize, v2.Resize], Resize),
    **dict.fromkeys([v1.CenterCrop, v2.CenterCrop], CenterCrop),
    **dict.fromkeys([v1.Pad, v2.Pad], Pad),
    **dict.fromkeys([v1.Grayscale, v2.Grayscale], Grayscale),
    **dict.fromkeys([v1.ToTensor, v2.ToTensor, v1.ConvertImageDtype, v2.ConvertImageDtype, v2.ToDtype], ToFloat),
    **dict.fromkeys([v1.Normalize, v2.Normalize], Normalize),
}
# What comes before one of these works on a PIL image.
_FROM_PILLOW = (v1.ToTensor, v2.ToTensor, v1.PILToTensor, v2.PILToTensor, v2.ToImage)
_NO_EFFECT = (v1.PILToTensor, v2.PILToTensor, v2.ToImage, v2.ToPureTensor, v2.Identity, nn.Identity)


def describe(transform: Any) -> tuple[list[dict[str, Any]], tuple[int, int]]:
    """The steps of a v1 or v2 pipeline as a config holds them, and the (height, width) that it ends at."""
    transforms = list(_flatten(transform))
    steps = []
    for position, each in enumerate(transforms):
        if type(each) in _NO_EFFECT:
            continue
        if type(each) not in _STEP_OF:  # a subclass may do anything, so only the class itself counts
            known = ", ".join(sorted({kind.__name__ for kind in _STEP_OF}))
            raise SsdError(f"the transform {type(each).__name__} cannot be embedded; these can: {known}")
        kind = _STEP_OF[type(each)]
        names = [name for name in kind.__struct_fields__ if hasattr(each, name)]
        step = {"op": kind.__struct_config__.tag} | {name: _plain(getattr(each, name)) for name in names}
        on_pillow = any(isinstance(later, _FROM_PILLOW) for later in transforms[position + 1 :])
        if kind is Resize:
            # Pillow always antialiases, and its nearest pixel is the one that torch calls exact.
            step["antialias"] = on_pillow or bool(step["antialias"])
            if on_pillow and step["interpolation"] == "nearest":
                step["interpolation"] = "nearest-exact"
            if type(each) is v1.Resize and not on_pillow and step["interpolation"] == "bicubic":
                step["in_float"] = True
        if kind is Grayscale and on_pillow:
            step["pillow"] = True
        steps.append(step)
    return steps, output_size(parse_steps(steps))


def _flatten(transform: Any) -> Iterator[Any]:
    if type(transform) in (v1.Compose, v2.Compose, nn.Sequential):
        for inner in getattr(transform, "transforms", transform):
            yield from _flatten(inner)
    else:
        yield transform


def _plain(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, torch.dtype):
        return str(value)
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return value.tolist() if hasattr(value, "tolist") else value
