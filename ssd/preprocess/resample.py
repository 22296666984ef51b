"""Resizing for exported graphs, equal to torchvision's on every target.

The targets' own resize operations antialias slowly, wrongly or not at all, and OpenVINO's is slow on three
channels even without. So each output pixel is a weighted sum of gathered source pixels, its taps. The work is
done on rows of W * C values, which keeps every operation contiguous.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ssd.core.steps import Interpolation

Taps = tuple[Tensor, Tensor]  # indices and weights, each T x output length
_FIXED_POINT = 1 << 14
# `max` and `min` that also take the symbolic sizes of an export, without deciding between them
larger: Callable[[int, int], Any] = torch.sym_max
smaller: Callable[[int, int], Any] = torch.sym_min


def resample(image: Tensor, size: tuple[int, int], interpolation: Interpolation, antialias: bool) -> Tensor:
    """N x H x W x C to N x height x (width * C), in the same type."""
    lines, channels = image.flatten(2), image.shape[3]
    axes = list(zip(image.shape[1:3], size, strict=True))
    if interpolation in ("nearest", "nearest-exact"):
        rows, columns = (_nearest(*axis, interpolation, image.device) for axis in axes)
        return lines.index_select(1, rows).index_select(2, _spread(columns, channels))

    (rows, row_weights), (columns, weights) = (_taps(*axis, interpolation, antialias, image.device) for axis in axes)
    columns = _spread(columns, channels)
    weights = weights[..., None].expand(-1, -1, channels).flatten(1)
    if interpolation == "bicubic":
        # Overshoot is clipped between the passes, so they must go in torchvision's order: columns first.
        lines = like(_blend(lines, 2, columns, weights), image)
        return like(_blend(lines, 1, rows, row_weights[..., None]), image)
    if antialias:
        return like(_blend(_blend(lines, 1, rows, row_weights[..., None]), 2, columns, weights), image)
    # With two taps each way, gathering first spares the conversion of pixels that are never used.
    upper, lower = (
        chosen.index_select(2, columns[0]).float() * weights[0]
        + chosen.index_select(2, columns[1]).float() * weights[1]
        for chosen in (lines.index_select(1, rows[0]), lines.index_select(1, rows[1]))
    )
    return like(upper * row_weights[0, :, None] + lower * row_weights[1, :, None], image)


def like(values: Tensor, image: Tensor) -> Tensor:
    """Float `values` in the type of `image`."""
    return values if image.is_floating_point() else values.round().clamp(0, 255).to(image.dtype)


def _spread(columns: Tensor, channels: int) -> Tensor:
    """Indices of pixels to indices of their values within a row."""
    return (columns[..., None] * channels + torch.arange(channels, device=columns.device)).flatten(-2)


def _blend(lines: Tensor, axis: int, indices: Tensor, weights: Tensor) -> Tensor:
    gathered = lines.index_select(axis, indices.flatten()).unflatten(axis, indices.shape)
    return (gathered.float() * weights).sum(axis)


def _nearest(source: int, target: int, interpolation: Interpolation, device: torch.device) -> Tensor:
    # In float32, as torch has it: where a pixel falls on a boundary, the rounding picks the side.
    # OpenVINO divides by way of the reciprocal, which rounds twice. So only a tiny remainder is left to it.
    scaled = torch.full((), source * _FIXED_POINT, device=device)
    whole = (scaled.float() / target).long()
    ratio = (whole.float() + (scaled - whole * target).float() / target) / _FIXED_POINT
    positions = torch.arange(target, device=device) + (0.5 if interpolation == "nearest-exact" else 0.0)
    return (positions * ratio).floor().long().clamp(max=source - 1)


def _taps(source: int, target: int, interpolation: Interpolation, antialias: bool, device: torch.device) -> Taps:
    # Positions are whole numbers of 1 / (2 * target) source pixels, which keeps them exact.
    pixel = 2 * target
    unit = 2 * larger(source, target) if antialias else pixel  # one unit of the filter's argument
    lobes = 2 if interpolation == "bicubic" else 1
    count = (2 * lobes * unit + pixel - 1) // pixel if antialias else 2 * lobes
    centres = (2 * torch.arange(target, device=device) + 1) * source
    # Shifted by `count` pixels and back, since the targets disagree on dividing negative numbers.
    first = torch.div(centres + (count * pixel - lobes * unit + target), pixel, rounding_mode="trunc") - count
    taps = first + torch.arange(count, device=device)[:, None]
    distances = ((2 * taps + 1) * target - centres).abs().float() / unit
    sharpness = -0.5 if antialias else -0.75
    weights = _cubic(distances, sharpness) if lobes == 2 else (1 - distances).clamp(min=0)
    inside = taps.clamp(min=0).clamp(max=source - 1)
    if antialias:  # the filter is cut off at the border; otherwise the border pixel repeats
        weights = weights * (taps == inside)
        weights = weights / weights.sum(0)
    return inside, weights


def _cubic(x: Tensor, a: float) -> Tensor:
    """Keys' cubic convolution kernel at distances `x`."""
    near = ((a + 2) * x - (a + 3)) * x * x + 1
    far = (((x - 5) * x + 8) * x - 4) * a
    return torch.where(x < 1, near, far * (x < 2))
