"""The network that every model is an instance of."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from ssd.boxes import BoxWeights
from ssd.core.spec import ModelSpec

Grid = tuple[int, int]  # (rows, columns) of the cells that predict on one level


class Detector(nn.Module):
    """Preprocessed images to raw logits and deltas. Loss and NMS are separate, so every use shares one graph.

    `backbone` and `neck` give a list of feature maps. `head` gives logits and deltas in the order level, row,
    column, shape, and `place_anchors` turns the measured grids into each level's boxes in that order.
    """

    anchors: Tensor  # A x 4, corners in input pixels

    def __init__(
        self,
        spec: ModelSpec,
        *,
        backbone: nn.Module,
        neck: nn.Module,
        head: nn.Module,
        place_anchors: Callable[[list[Grid]], Sequence[Tensor]],
        box_weights: BoxWeights,
        background: bool,
        head_stride: int = 1,
    ) -> None:
        super().__init__()
        self.spec = spec
        self.backbone, self.neck, self.head = backbone, neck, head
        self.box_weights = box_weights
        self.background = background  # True: softmax, with column 0 for background. False: sigmoid.
        features = probe(nn.Sequential(backbone, neck), spec.input_size)
        self.grids = [
            (math.ceil(feature.shape[2] / head_stride), math.ceil(feature.shape[3] / head_stride))
            for feature in features
        ]
        levels = place_anchors(self.grids)
        self.level_sizes = [len(level) for level in levels]
        self.register_buffer("anchors", torch.cat(list(levels)), persistent=False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """N x 3 x H x W to logits N x A x C and deltas N x A x 4."""
        return self.head(self.neck(self.backbone(images)))


def to_scores(logits: Tensor, background: bool) -> Tensor:
    """A score for each class, along the last axis."""
    return logits.softmax(-1)[..., 1:] if background else logits.sigmoid()


@torch.no_grad()
def probe(module: nn.Module, size: tuple[int, int]) -> list[Tensor]:
    """The feature maps for one blank image. It leaves `module` in eval mode."""
    return module.eval()(torch.zeros(1, 3, *size))
