"""Feature maps to logits and deltas."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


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
            predictor(feature).permute(0, 2, 3, 1).flatten(1).unflatten(1, (-1, self.fields))
            for predictor, feature in zip(self.predictors, features, strict=True)
        ]
        logits = torch.cat([level[..., 4:] for level in levels], 1)
        return logits, torch.cat([level[..., :4] for level in levels], 1)
