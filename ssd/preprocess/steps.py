"""The preprocessing steps. Each is one function, which evaluation runs and every export traces.

A step's arguments are named after the attributes of the torchvision transforms that it stands for, and their
annotations check a spec. Sizes are symbolic while exporting, so a step must not branch on them.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, Literal, NamedTuple, TypeVar

import torch
from msgspec import Meta
from torch import Tensor
from torchvision import transforms as v1
from torchvision.transforms import v2

from ssd.core.spec import MAX_INPUT_SIDE
from ssd.errors import SsdError
from ssd.preprocess.resample import Interpolation, larger, like, resample, smaller

Length = Annotated[int, Meta(ge=1, le=MAX_INPUT_SIDE)]
Margin = Annotated[int, Meta(ge=0, le=MAX_INPUT_SIDE)]
Grey = Annotated[float, Meta(ge=-255, le=255)]
Deviation = Annotated[float, Meta(gt=0)]


class Move(NamedTuple):
    """How a step moved the picture: new pixel (x, y) shows old pixel (x, y) * old / new + offset."""

    old: tuple[int, int] = (1, 1)
    new: tuple[int, int] = (1, 1)
    offset: tuple[int, int] = (0, 0)


Moved = tuple[Tensor, Move]
Step = Callable[..., Tensor | Moved]  # on N x C x H x W; a step that moves pixels also says how
StepFunction = TypeVar("StepFunction", bound=Step)

STEPS: dict[str, Step] = {}  # by the `op` in a spec
TRANSFORMS: dict[type, str] = {}  # torchvision class -> op


def step(*transforms: type) -> Callable[[StepFunction], StepFunction]:
    """Register a function, under its own name, as the step for these torchvision transforms."""

    def register(function: StepFunction) -> StepFunction:
        STEPS[function.__name__] = function
        TRANSFORMS.update(dict.fromkeys(transforms, function.__name__))
        return function

    return register


def constant(values: Sequence[float], like: Tensor) -> Tensor:
    """A float32 vector made on the device. A copy from the host would stall CUDA and break graph capture."""
    return torch.stack([torch.full((), value, dtype=torch.float32, device=like.device) for value in values])


@step(v1.Resize, v2.Resize)
def resize(
    pixels: Tensor,
    size: Length | Annotated[tuple[Length, ...], Meta(min_length=1, max_length=2)] | None,
    interpolation: Interpolation,
    antialias: bool,
    max_size: Length | None = None,
    in_float: bool = False,  # as v1 does on a tensor: bicubic overshoot is not clipped between the passes
) -> Moved:
    if in_float:
        resized_floats, move = resize(pixels.float(), size, interpolation, antialias, max_size)
        return like(resized_floats, pixels), move
    old = pixels.shape[2], pixels.shape[3]
    sides = (size,) if isinstance(size, int) else size or ()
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


@step(v1.CenterCrop, v2.CenterCrop)
def center_crop(pixels: Tensor, size: tuple[Length, Length]) -> Moved:
    starts = []
    for length, wanted in zip(pixels.shape[2:], size, strict=True):
        spare, short = larger(length - wanted, 0), larger(wanted - length, 0)
        starts.append((spare + spare // 2 % 2) // 2 - short // 2)  # half of an odd margin rounds to even
    return _window(pixels, (starts[0], starts[1]), size, "constant", (0,))


@step(v1.Pad, v2.Pad)
def pad(
    pixels: Tensor,
    padding: Margin | Annotated[tuple[Margin, ...], Meta(min_length=1, max_length=4)],
    fill: Grey | tuple[Grey, ...] | None = 0,
    padding_mode: Literal["constant", "edge", "reflect", "symmetric"] = "constant",
) -> Moved:
    margins = (padding,) if isinstance(padding, int) else padding
    left, top, right, bottom = margins * (4 // len(margins))
    size = pixels.shape[2] + top + bottom, pixels.shape[3] + left + right
    return _window(pixels, (-top, -left), size, padding_mode, fill if isinstance(fill, tuple) else (fill or 0,))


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


@step(v1.Grayscale, v2.Grayscale)
def grayscale(pixels: Tensor, num_output_channels: Literal[1, 3], pillow: bool = False) -> Tensor:
    if pixels.shape[1] == 3:
        red, green, blue = pixels.float().split(1, dim=1)
        grey = red * (0.299 if pillow else 0.2989) + green * 0.587 + blue * 0.114
        pixels = (grey.round() if pillow else grey if pixels.is_floating_point() else grey.floor()).to(pixels.dtype)
    return pixels.expand(-1, num_output_channels, -1, -1)


@step(v1.ToTensor, v2.ToTensor, v1.ConvertImageDtype, v2.ConvertImageDtype, v2.ToDtype)
def to_float(pixels: Tensor, dtype: Literal["torch.float32"] = "torch.float32", scale: bool = True) -> Tensor:
    if pixels.is_floating_point():
        return pixels
    return _by_line(pixels, lambda lines: lines.float().div_(255) if scale else lines.float())


@step(v1.Normalize, v2.Normalize)
def normalize(pixels: Tensor, mean: tuple[float, ...], std: tuple[Deviation, ...]) -> Tensor:
    if not pixels.is_floating_point():
        raise SsdError("normalize needs to_float (ToTensor or ToDtype) before it")
    means, deviations = (
        constant(each, pixels).expand(pixels.shape[3], pixels.shape[1]).flatten() for each in (mean, std)
    )
    return _by_line(pixels, lambda lines: (lines - means).div_(deviations))


def _by_line(pixels: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply `function` to N x H x (W * C): loops over three channels at a time do not vectorise."""
    image = pixels.permute(0, 2, 3, 1)
    return function(image.flatten(2)).unflatten(2, image.shape[2:]).permute(0, 3, 1, 2)
