"""What each preprocessing step does. Evaluation runs these functions, and every export traces them.

Sizes are symbolic while exporting, so a step must not branch on them.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from msgspec.structs import replace
from torch import Tensor
from torchvision.transforms import v2

from ssd.core.steps import CenterCrop, Grayscale, Normalize, Pad, Resize, ToFloat
from ssd.errors import SsdError
from ssd.preprocess.resample import larger, like, resample, smaller


class Move(NamedTuple):
    """How a step moved the picture: new pixel (x, y) shows old pixel (x, y) * old / new + offset."""

    old: tuple[int, int] = (1, 1)
    new: tuple[int, int] = (1, 1)
    offset: tuple[int, int] = (0, 0)


Moved = tuple[Tensor, Move]


def constant(values: Sequence[float], like: Tensor) -> Tensor:
    """A float32 vector made on the device. A copy from the host would stall CUDA and break graph capture."""
    return torch.stack([torch.full((), value, dtype=torch.float32, device=like.device) for value in values])


def resize(pixels: Tensor, step: Resize) -> Moved:
    if step.in_float:
        resized_floats, move = resize(pixels.float(), replace(step, in_float=False))
        return like(resized_floats, pixels), move
    old = pixels.shape[2], pixels.shape[3]
    sides, max_size, interpolation, antialias = step.sides, step.max_size, step.interpolation, step.antialias
    new = _resized(old, sides, max_size)
    move = Move(old[::-1], new[::-1])
    if not torch.compiler.is_exporting():
        return v2.functional.resize(pixels, list(new), v2.InterpolationMode(interpolation), None, antialias), move

    def kept(image: Tensor) -> Tensor:
        return image.flatten(1).clone()

    def resized(image: Tensor) -> Tensor:
        return resample(image, new, interpolation, antialias).flatten(1)

    image = pixels.permute(0, 2, 3, 1)
    same = len(sides) == 2 and (old[0] == new[0]) & (old[1] == new[1])
    if isinstance(same, bool):
        flat = kept(image) if same else resized(image)
    else:  # a runtime that fixes the input at this size folds the choice away, and the resize with it
        flat = torch.cond(same, kept, resized, (image.contiguous(),))
    return flat.view(image.shape[0], *new, image.shape[3]).permute(0, 3, 1, 2), move


def _resized(old: tuple[int, int], size: tuple[int, ...], max_size: int | None) -> tuple[int, int]:
    """A pair as it is; else the shorter edge to `size`, and then the longer down to `max_size`."""
    if len(size) == 2:
        return size
    height, width = old
    if size:
        shorter = smaller(height, width)
        height, width = size[0] * height // shorter, size[0] * width // shorter
    if max_size:
        longer = larger(height, width)
        limit = smaller(longer, max_size) if size else max_size
        height, width = limit * height // longer, limit * width // longer
    return height, width


def center_crop(pixels: Tensor, step: CenterCrop) -> Moved:
    starts = []
    for length, wanted in zip(pixels.shape[2:], step.size, strict=True):
        spare, short = larger(length - wanted, 0), larger(wanted - length, 0)
        starts.append((spare + spare // 2 % 2) // 2 - short // 2)  # half of an odd margin rounds to even
    return _window(pixels, (starts[0], starts[1]), step.size, "constant", (0,))


def pad(pixels: Tensor, step: Pad) -> Moved:
    margins = (step.padding,) if isinstance(step.padding, int) else step.padding
    left, top, right, bottom = margins * (4 // len(margins))
    size = pixels.shape[2] + top + bottom, pixels.shape[3] + left + right
    fill = step.fill if isinstance(step.fill, tuple) else (step.fill or 0,)
    return _window(pixels, (-top, -left), size, step.padding_mode, fill)


def _window(pixels: Tensor, start: tuple[int, int], size: tuple[int, int], mode: str, fill: tuple[float, ...]) -> Moved:
    """The part of `size` from `start` (row, column), where `mode` says what lies outside the image."""
    for axis in (2, 3):
        last = pixels.shape[axis] - 1
        wanted = torch.arange(size[axis - 2], device=pixels.device) + start[axis - 2]
        inside = wanted.clamp(min=0).clamp(max=last)
        if mode in ("reflect", "symmetric"):
            repeat = (wanted - inside).sign() if mode == "symmetric" else 0  # the border pixel appears twice
            inside = (2 * inside - wanted + repeat).clamp(min=0).clamp(max=last)
        pixels = pixels.index_select(axis, inside)
        if mode == "constant":
            shown = (wanted == inside)[:, None] if axis == 2 else wanted == inside
            pixels = pixels.where(shown, constant(fill, pixels).to(pixels.dtype)[:, None, None])
    return pixels, Move(offset=start[::-1])


def grayscale(pixels: Tensor, step: Grayscale) -> Tensor:
    if pixels.shape[1] == 3:
        red, green, blue = pixels.float().split(1, dim=1)
        grey = red * (0.299 if step.pillow else 0.2989) + green * 0.587 + blue * 0.114
        if step.pillow:
            grey = grey.round()
        elif not pixels.is_floating_point():
            grey = grey.floor()
        pixels = grey.to(pixels.dtype)
    return pixels.expand(-1, step.num_output_channels, -1, -1)


def to_float(pixels: Tensor, step: ToFloat) -> Tensor:
    if pixels.is_floating_point():
        return pixels
    return _by_line(pixels, lambda lines: lines.float().div_(255) if step.scale else lines.float())


def normalize(pixels: Tensor, step: Normalize) -> Tensor:
    if not pixels.is_floating_point():
        raise SsdError("normalize needs to_float (ToTensor or ToDtype) before it")
    means, deviations = (
        constant(each, pixels).expand(pixels.shape[3], pixels.shape[1]).flatten() for each in (step.mean, step.std)
    )
    return _by_line(pixels, lambda lines: (lines - means).div_(deviations))


def _by_line(pixels: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply `function` to N x H x (W * C): loops over three channels at a time do not vectorise."""
    image = pixels.permute(0, 2, 3, 1)
    return function(image.flatten(2)).unflatten(2, image.shape[2:]).permute(0, 3, 1, 2)


# Each works on N x C x H x W. One that moves pixels also says how.
FUNCTIONS: dict[type, Callable[[Tensor, Any], Tensor | Moved]] = {
    Resize: resize,
    CenterCrop: center_crop,
    Pad: pad,
    Grayscale: grayscale,
    ToFloat: to_float,
    Normalize: normalize,
}
