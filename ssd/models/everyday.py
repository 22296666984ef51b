"""The everyday SSD: a timm backbone, a light top-down neck, and default boxes fitted to the data."""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from ssd.errors import SsdError
from ssd.models.anchors import fit_shapes, tile
from ssd.models.backbones import Pretrained, TimmBackbone
from ssd.models.detector import Detector
from ssd.models.heads import MultiboxHead
from ssd.models.necks import TopDownNeck
from ssd.spec import Count, ModelSpec, Record
from ssd.structures import Split

DEFAULT_INPUT_SIZE = (320, 320)  # where there is no data to follow
SMALL_OBJECT_PIXELS = 28  # the input grows until small objects are about this wide
SIDE_RANGE = (256, 640)  # of the square with the input's area


class EverydayOptions(Record, frozen=True):
    backbone: str
    backbone_stride: Count
    frozen_stride: int
    strides: tuple[Count, ...]
    width: Count
    shapes_per_cell: Count
    anchor_shapes: tuple[tuple[tuple[float, float], ...], ...] | None


def build(spec: ModelSpec, options: EverydayOptions, pretrained: Pretrained | None) -> Detector:
    strides = options.strides
    if not strides or any(coarse != 2 * fine for fine, coarse in pairwise(strides)):
        raise SsdError(f"each of model.options.strides must be twice the one before, not {list(strides)}")
    shapes = options.anchor_shapes or fit_shapes(np.empty((0, 2)), list(strides), options.shapes_per_cell)
    if len(shapes) != len(strides):
        raise SsdError(f"model.options.anchor_shapes needs a list of shapes for each of the strides {strides}")
    used = range(strides[0], min(options.backbone_stride, strides[-1]) + 1)
    backbone = TimmBackbone(options.backbone, pretrained, spec.input_size, used, options.frozen_stride)
    columns = len(spec.classes) + 1
    head = MultiboxHead([options.width] * len(strides), [len(level) for level in shapes], columns)
    _start_as_background(head)
    return Detector(
        spec,
        backbone=backbone,
        neck=TopDownNeck(backbone.channels, options.width, len(strides)),
        head=head,
        place_anchors=lambda grids: [
            tile(torch.tensor(level), grid, spec.input_size) for level, grid in zip(shapes, grids, strict=True)
        ],
        box_weights=(5.0, 5.0),
        background=True,
    )


def fit_input_size(split: Split) -> tuple[int, int]:
    """(height, width) in the images' usual shape, with more pixels where objects are small."""
    relative = np.sqrt(relative_sizes(split).prod(axis=1))
    # AP weighs classes equally, so each class has the same say however rare it is.
    weights = 1 / np.bincount(split.labels)[split.labels]
    small = np.quantile(relative, 0.2, weights=weights, method="inverted_cdf")
    native = np.median(np.sqrt(split.sizes.prod(axis=1, dtype=np.float64)))
    side = min(np.clip(SMALL_OBJECT_PIXELS / small, *SIDE_RANGE), max(native, SIDE_RANGE[0]))
    widening = math.exp(np.log(split.sizes[:, 0] / split.sizes[:, 1]).mean() / 2)
    return max(round(side / widening / 32), 2) * 32, max(round(side * widening / 32), 2) * 32


def fit_anchors(options: EverydayOptions, split: Split, input_size: tuple[int, int]) -> list[list[list[float]]]:
    return fit_shapes(relative_sizes(split) * input_size[::-1], list(options.strides), options.shapes_per_cell)


def relative_sizes(split: Split) -> np.ndarray:
    """M x 2: each box's (width, height) as fractions of its image."""
    return (split.boxes[:, 2:] - split.boxes[:, :2]) / split.sizes[split.box_images()]


@torch.no_grad()
def _start_as_background(head: MultiboxHead, object_odds: float = 0.01) -> None:
    """Nearly every default box is background; starting there saves the first epoch."""
    for predictor in head.predictors.modules():
        if isinstance(predictor, nn.Conv2d) and predictor.bias is not None:
            nn.init.normal_(predictor.weight, std=0.01)
            fields = predictor.bias.zero_().view(-1, head.fields)
            fields[:, 4] = math.log((head.fields - 5) / object_odds)
