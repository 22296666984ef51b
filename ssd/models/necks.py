"""The everyday model's feature pyramids. Both add coarser levels below the backbone's last, where asked for."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn.functional import interpolate
from torchvision.ops import Conv2dNormActivation


class TopDownNeck(nn.Module):
    """Passes context from the coarse levels to the fine ones, at one width."""

    def __init__(self, channels: Sequence[int], width: int, levels: int) -> None:
        super().__init__()
        self.widths = [width] * levels
        self.laterals = nn.ModuleList(Conv2dNormActivation(count, width, 1) for count in channels)
        self.extras = nn.ModuleList(
            nn.Sequential(Conv2dNormActivation(width, width, 3, stride=2), Conv2dNormActivation(width, width, 3))
            for _ in range(levels - len(channels))
        )
        self.blends = nn.ModuleList(Conv2dNormActivation(width, width, 3) for _ in range(levels))

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        levels = _all_levels(features, self.laterals, self.extras)
        outputs: list[Tensor] = []
        for level, blend in zip(levels[::-1], self.blends, strict=True):
            if outputs:
                level = level + _enlarged(outputs[0], level)
            outputs.insert(0, blend(level))
        return outputs


class PathAggregationNeck(nn.Module):
    """Context goes down to the fine levels, and detail then comes back up (PAN, Liu et al., 2018).

    It is built from plain convolutions, ReLU and sums, which INT8 runtimes fuse and run near their peak rate.
    Each level is half of `width` wider than the one before, since it has a quarter of the cells.
    """

    def __init__(self, channels: Sequence[int], width: int, levels: int, depth: int) -> None:
        super().__init__()
        self.widths = [width + level * width // 2 for level in range(levels)]
        steps = list(pairwise(self.widths))
        self.laterals = nn.ModuleList(
            Conv2dNormActivation(*pair, 1) for pair in zip(channels, self.widths, strict=False)
        )
        self.extras = nn.ModuleList(Conv2dNormActivation(*step, stride=2) for step in steps[len(channels) - 1 :])
        self.to_finer = nn.ModuleList(Conv2dNormActivation(coarse, fine, 1) for fine, coarse in steps)
        self.to_coarser = nn.ModuleList(Conv2dNormActivation(fine, coarse, stride=2) for fine, coarse in steps)
        self.top_down = nn.ModuleList(_stage(each, depth) for each in self.widths)
        self.bottom_up = nn.ModuleList(_stage(each, depth) for each in self.widths[1:])

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        levels = _all_levels(features, self.laterals, self.extras)
        levels[-1] = self.top_down[-1](levels[-1])
        for index in reversed(range(len(levels) - 1)):
            context = _enlarged(self.to_finer[index](levels[index + 1]), levels[index])
            levels[index] = self.top_down[index](levels[index] + context)
        for index in range(len(levels) - 1):
            detail = self.to_coarser[index](levels[index])
            levels[index + 1] = self.bottom_up[index](levels[index + 1] + detail)
        return levels


class _Residual(nn.Module):
    """Two 3x3 convolutions through half the width, which cost as much as one at the full width."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.narrow = Conv2dNormActivation(width, max(width // 2, 1))
        self.widen = Conv2dNormActivation(max(width // 2, 1), width, activation_layer=None)

    def forward(self, maps: Tensor) -> Tensor:
        return (self.widen(self.narrow(maps)) + maps).relu_()


def _stage(width: int, depth: int) -> nn.Sequential:
    return nn.Sequential(*(_Residual(width) for _ in range(depth)))


def _all_levels(features: Sequence[Tensor], laterals: nn.ModuleList, extras: nn.ModuleList) -> list[Tensor]:
    levels = [lateral(feature) for lateral, feature in zip(laterals, features, strict=True)]
    for extra in extras:
        levels.append(extra(levels[-1]))
    return levels


def _enlarged(coarse: Tensor, like: Tensor) -> Tensor:
    return interpolate(coarse, size=like.shape[-2:], mode="nearest")
