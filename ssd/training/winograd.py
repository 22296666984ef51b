"""Wide 3x3 convolutions by Winograd's F(4x4, 3x3), which takes a quarter of the multiplications.

With AVX2, direct float32 convolution is bound by the multipliers, and oneDNN has no other. Here each 6x6 tile of the
input and each kernel become 36 values whose products give a 4x4 tile of the output, so the work is 36 matrix products.
Results differ from the direct ones by about 3e-6 of their norm.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

# Below these, the transforms cost more than they save.
_MIN_CHANNELS, _MIN_PIXELS = 128, 2000


def _on_both_axes(rows: list[list[float]]) -> Tensor:
    matrix = torch.tensor(rows, dtype=torch.float32)
    return torch.kron(matrix, matrix)


# For the interpolation points 0, 1, -1, 2, -2 and infinity.
_INPUT = _on_both_axes(  # 36 x 36
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL = _on_both_axes([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24**2  # 36 x 9
_OUTPUT = _on_both_axes([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])  # 16 x 36


def suits(layer: nn.Conv2d) -> bool:
    plain = (layer.kernel_size, layer.stride, layer.padding, layer.dilation) == ((3, 3), (1, 1), (1, 1), (1, 1))
    wide = min(layer.in_channels, layer.out_channels) >= _MIN_CHANNELS
    return plain and wide and layer.groups == 1 and layer.padding_mode == "zeros"


def convolve(layer: nn.Conv2d, maps: Tensor) -> Tensor:
    if torch.is_autocast_enabled("cpu") or maps[:, 0].numel() < _MIN_PIXELS:
        return nn.Conv2d.forward(layer, maps)
    output = _Convolution.apply(maps, layer.weight)
    return output if layer.bias is None else output + layer.bias[:, None, None]


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(maps, weight)
        return _convolved(maps, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        maps, weight = ctx.saved_tensors
        return (
            _convolved(gradient, weight.flip(2, 3).transpose(0, 1)) if ctx.needs_input_grad[0] else None,
            _weight_gradient(gradient, maps) if ctx.needs_input_grad[1] else None,
        )


def _convolved(maps: Tensor, weight: Tensor) -> Tensor:
    count, channels, height, width = maps.shape
    kernels = (_KERNEL @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(36, channels, -1)
    tiles = _transformed(_OUTPUT, (_tiles(maps, _INPUT, halo=1) @ kernels).transpose(0, 1))
    rows, columns = -(-height // 4), -(-width // 4)
    output = tiles.view(count, rows, columns, 4, 4, -1).transpose(2, 3).flatten(3, 4).flatten(1, 2)
    # A copy, since an in-place activation may not change a view that a Function returns.
    return output.permute(0, 3, 1, 2)[..., :height, :width].clone(memory_format=torch.channels_last)


def _weight_gradient(gradient: Tensor, maps: Tensor) -> Tensor:
    products = _tiles(gradient, _OUTPUT.T, halo=0).mT @ _tiles(maps, _INPUT, halo=1)  # 36 x out x in
    return (_KERNEL.T @ products.view(36, -1)).view(3, 3, *products.shape[1:]).permute(2, 3, 0, 1)


def _tiles(maps: Tensor, transform: Tensor, halo: int) -> Tensor:
    """36 x tiles x channels: the transform of each 4x4 tile, with `halo` pixels around it."""
    _, channels, height, width = maps.shape
    padded = pad(maps.permute(0, 2, 3, 1), (0, 0, halo, halo + -width % 4, halo, halo + -height % 4))
    side = 4 + 2 * halo
    pixels = padded.unfold(1, side, 4).unfold(2, side, 4).movedim(3, 5).reshape(-1, side * side, channels)
    return _transformed(transform, pixels).transpose(0, 1)


def _transformed(transform: Tensor, tiles: Tensor) -> Tensor:
    """Tile by tile, which stays in the cache. `tiles` is tiles x values x channels."""
    return torch.bmm(transform.contiguous().expand(len(tiles), -1, -1), tiles)
