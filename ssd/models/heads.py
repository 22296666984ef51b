"""Feature maps to logits and deltas."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torchvision.ops import Conv2dNormActivation


class MultiboxHead(nn.Module):
    """One 3x3 convolution per level for boxes and classes together, which is faster than a pair.

    Output channel = shape * (4 + columns) + field, where the fields are 4 deltas and then the class columns.
    """

    def __init__(self, channels: Sequence[int], shapes: Sequence[int], columns: int, stride: int = 1) -> None:
        super().__init__()
        self.fields = 4 + columns
        self.predictors = nn.ModuleList(
            nn.Conv2d(width, count * self.fields, 3, stride, padding=1)
            for width, count in zip(channels, shapes, strict=True)
        )

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        levels = [
            _by_default_box(predictor(feature), self.fields)
            for predictor, feature in zip(self.predictors, features, strict=True)
        ]
        logits = torch.cat([level[..., 4:] for level in levels], 1)
        return logits, torch.cat([level[..., :4] for level in levels], 1)


class DecoupledHead(nn.Module):
    """On each level, one branch for classes and one for boxes, since the two want different features.

    The last layer of each is shared by all levels, so a new class is learnt from its objects of every size.
    """

    def __init__(self, channels: Sequence[int], width: int, shapes: int, classes: int) -> None:
        super().__init__()
        self.classes = classes
        box_width = max(width // 2, 4)
        self.class_branches = nn.ModuleList(Conv2dNormActivation(count, width) for count in channels)
        self.box_branches = nn.ModuleList(
            nn.Sequential(Conv2dNormActivation(count, box_width), Conv2dNormActivation(box_width, box_width))
            for count in channels
        )
        self.logits = nn.Conv2d(width, shapes * classes, 1)
        self.deltas = nn.Conv2d(box_width, shapes * 4, 1)

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        logits, deltas = [], []
        for feature, for_classes, for_boxes in zip(features, self.class_branches, self.box_branches, strict=True):
            logits.append(_by_default_box(self.logits(for_classes(feature)), self.classes))
            deltas.append(_by_default_box(self.deltas(for_boxes(feature)), 4))
        return torch.cat(logits, 1), torch.cat(deltas, 1)


def _by_default_box(maps: Tensor, fields: int) -> Tensor:
    """N x (shapes * fields) x rows x columns to N x (rows * columns * shapes) x fields."""
    return maps.permute(0, 2, 3, 1).flatten(1).unflatten(1, (-1, fields))
