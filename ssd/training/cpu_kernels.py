"""Stand-ins for the CPU kernels that would otherwise take most of a training step.

They compute the same values as the layers they replace, and only the trainer's private copy has them.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad
from torch.nn.grad import conv2d_weight


def use_fast_cpu_kernels(model: nn.Module) -> None:
    layer: Any
    for layer in model.modules():
        if type(layer) is nn.MaxPool2d and (
            layer.kernel_size,
            layer.stride,
            layer.padding,
            layer.dilation,
        ) == (3, 2, 1, 1):
            layer.forward = partial(_max_pool, layer)  # type: ignore[method-assign]
        elif type(layer) is nn.Conv2d and (layer.stride[1] > 1 or _is_slow_depthwise(layer)):
            layer.forward = partial(_convolve, layer, _is_slow_depthwise(layer))  # type: ignore[method-assign]


def _max_pool(layer: nn.MaxPool2d, maps: Tensor) -> Tensor:
    """After frozen layers nothing needs the indices of the maxima, and without them it is 15 times as fast."""
    if maps.requires_grad or maps.shape[2] % 2 or maps.shape[3] % 2:
        return nn.MaxPool2d.forward(layer, maps)
    for axis in (2, 3):
        lines = maps.movedim(axis, 0)
        pooled = torch.maximum(lines[0::2], lines[1::2])
        torch.maximum(pooled[1:], lines[1:-1:2], out=pooled[1:])
        maps = pooled.movedim(0, axis)
    return maps


def _is_slow_depthwise(conv: nn.Conv2d) -> bool:
    side, stride = conv.kernel_size[0], conv.stride[0]
    plain = (conv.kernel_size, conv.stride, conv.padding, conv.dilation) == (
        (side,) * 2,
        (stride,) * 2,
        (side // 2,) * 2,
        (1, 1),
    )
    depthwise = conv.groups == conv.in_channels == conv.out_channels > 1
    return depthwise and plain and conv.padding_mode == "zeros" and side % 2 == 1 and (side > 3 or stride > 1)


def _convolve(layer: nn.Conv2d, depthwise: bool, maps: Tensor) -> Tensor:
    if maps.shape[3] == 1:  # with a stride, oneDNN's bf16 weight gradient here holds uninitialised memory
        with torch.autocast("cpu", enabled=False):
            return nn.Conv2d.forward(layer, maps.float()).to(maps.dtype)
    if not depthwise:
        return nn.Conv2d.forward(layer, maps)
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else maps.dtype
    output = _Depthwise.apply(maps.to(dtype), layer.weight.to(dtype), layer.stride[0])
    return output if layer.bias is None else output + layer.bias.to(dtype)[:, None, None]


class _Depthwise(torch.autograd.Function):
    """oneDNN's depthwise backward falls to scalar code for a stride above 1 or a kernel wider than 3."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, stride: int) -> Tensor:
        ctx.save_for_backward(maps, weight)
        ctx.stride = stride
        return conv2d(maps, weight, None, stride, weight.shape[3] // 2, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        maps, weight = ctx.saved_tensors
        return (
            _input_gradient(gradient, maps, weight, ctx.stride) if ctx.needs_input_grad[0] else None,
            _weight_gradient(gradient, maps, weight.shape[3], ctx.stride) if ctx.needs_input_grad[1] else None,
            None,
        )


def _input_gradient(gradient: Tensor, maps: Tensor, weight: Tensor, stride: int) -> Tensor:
    """A forward convolution, with the kernel turned round, of the gradient spread back over the input's grid."""
    if stride > 1:
        spread = torch.zeros_like(maps)
        spread[:, :, ::stride, ::stride] = gradient
        gradient = spread
    return conv2d(gradient, weight.flip(2, 3), None, 1, weight.shape[3] // 2, groups=len(weight))


def _weight_gradient(gradient: Tensor, maps: Tensor, side: int, stride: int) -> Tensor:
    """Three columns of the kernel at a time, each from the input shifted sideways."""
    channels, half = maps.shape[1], side // 2
    result = maps.new_empty(channels, 1, side, side)
    for first in {*range(0, side - 3, 3), side - 3}:
        shifted = maps if side == 3 else pad(maps, (half - first, first + 2 - half))
        padding = (half, 1 if side == 3 else 0)
        result[..., first : first + 3] = conv2d_weight(
            shifted, [channels, 1, side, 3], gradient, stride, padding, groups=channels
        )
    return result
