"""The everyday SSD: a timm backbone, a light neck and head, and default boxes fitted to the data."""

import math
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import torch
from msgspec.structs import replace
from torch import nn

from ssd.config.model import ModelSettings
from ssd.core.spec import Count, ModelSpec, Record
from ssd.core.structures import Split
from ssd.errors import SsdError
from ssd.models.anchors import fit_shapes, tile
from ssd.models.backbones import Pretrained, TimmBackbone, describe_backbone
from ssd.models.detector import Detector
from ssd.models.heads import DecoupledHead, MultiboxHead
from ssd.models.necks import PathAggregationNeck, TopDownNeck

DEFAULT_INPUT_SIZE = (320, 320)  # where there is no data to follow
SMALL_OBJECT_PIXELS = 28  # the input grows until small objects are about this wide
SIDE_RANGE = (256, 640)  # of the square with the input's area
_MAX_PLAIN_SHRINK = 3  # past this, a bilinear resize skips most pixels, and so needs antialiasing
_OBJECT_ODDS = 0.005  # nearly every default box is background, and starting there saves the first epoch


class EverydayOptions(Record, frozen=True):
    backbone: str
    backbone_stride: Count
    frozen_stride: int
    strides: tuple[Count, ...]
    width: Count
    shapes_per_cell: Count
    anchor_shapes: tuple[tuple[tuple[float, float], ...], ...] | None
    # Checkpoints of version 0.1 store none of these, so the defaults describe its network.
    neck: Literal["pan", "top_down"] = "top_down"
    depth: Count = 1
    head: Literal["decoupled", "multibox"] = "multibox"


def build(spec: ModelSpec, options: EverydayOptions, pretrained: Pretrained | None) -> Detector:
    strides = options.strides
    if not strides or any(coarse != 2 * fine for fine, coarse in pairwise(strides)):
        raise SsdError(f"each of model.options.strides must be twice the one before, not {list(strides)}")
    shapes = options.anchor_shapes or fit_shapes(np.empty((0, 2)), list(strides), options.shapes_per_cell)
    if len(shapes) != len(strides):
        raise SsdError(f"model.options.anchor_shapes needs a list of shapes for each of the strides {strides}")
    used = range(strides[0], min(options.backbone_stride, strides[-1]) + 1)
    backbone = TimmBackbone(options.backbone, pretrained, spec.input_size, used, options.frozen_stride)
    neck = (
        PathAggregationNeck(backbone.channels, options.width, len(strides), options.depth)
        if options.neck == "pan"
        else TopDownNeck(backbone.channels, options.width, len(strides))
    )
    build_head = _decoupled_head if options.head == "decoupled" else _multibox_head
    head = build_head(neck.widths, [len(level) for level in shapes], len(spec.classes))
    return Detector(
        spec,
        backbone=backbone,
        neck=neck,
        head=head,
        place_anchors=lambda grids: [
            tile(torch.tensor(level), grid, spec.input_size) for level, grid in zip(shapes, grids, strict=True)
        ],
        box_weights=(5.0, 5.0),
        background=options.head == "multibox",
    )


def fit(settings: ModelSettings, options: EverydayOptions, train: Split | None) -> ModelSettings:
    """Settle what follows the backbone, and what follows the training data where there is any."""
    layout = describe_backbone(options.backbone)
    size = settings.input_size or fit_input_size(train, settings.input_scale)
    fitted: dict[str, Any] = {}
    if options.anchor_shapes is None:
        finest = min((stride for stride in layout.strides if stride >= min(options.strides, default=0)), default=0)
        strides = [stride for stride in options.strides if stride >= finest] or list(options.strides)
        fitted["strides"] = strides  # a level finer than the backbone's finest map does not exist
        if train:
            fitted["anchor_shapes"] = fit_shapes(relative_sizes(train) * size[::-1], strides, options.shapes_per_cell)
    shrinks_far = train is not None and _native_side(train) > _MAX_PLAIN_SHRINK * math.sqrt(size[0] * size[1])
    unsaid: dict[Any, dict[str, Any]] = {
        "resize": {"antialias": shrinks_far},
        "normalize": {"mean": layout.mean, "std": layout.std},
    }
    preprocess = tuple(unsaid.get(step.get("op"), {}) | step for step in settings.preprocess)
    return replace(settings, input_size=size, options=settings.options | fitted, preprocess=preprocess)


def fit_input_size(split: Split | None, scale: float = 1.0) -> tuple[int, int]:
    """(height, width) in the images' usual shape, with more pixels where objects are small."""
    if not split:
        return DEFAULT_INPUT_SIZE
    relative = np.sqrt(relative_sizes(split).prod(axis=1))
    # AP weighs classes equally, so each class has the same say however rare it is.
    weights = 1 / np.bincount(split.labels)[split.labels]
    small = np.quantile(relative, 0.2, weights=weights, method="inverted_cdf")
    least, most = SIDE_RANGE
    side = max(scale * min(SMALL_OBJECT_PIXELS / small, most, _native_side(split)), least * max(scale, 1))
    widening = math.exp(np.log(split.sizes[:, 0] / split.sizes[:, 1]).mean() / 2)
    return max(round(side / widening / 32), 2) * 32, max(round(side * widening / 32), 2) * 32


def _native_side(split: Split) -> float:
    """Of the square with the usual image's area."""
    return float(np.median(np.sqrt(split.sizes.prod(axis=1, dtype=np.float64))))


def relative_sizes(split: Split) -> np.ndarray:
    """M x 2: each box's (width, height) as fractions of its image."""
    return (split.boxes[:, 2:] - split.boxes[:, :2]) / split.sizes[split.box_images()]


@torch.no_grad()
def _decoupled_head(widths: list[int], shapes: list[int], classes: int) -> nn.Module:
    if len(set(shapes)) > 1:
        raise SsdError("model.options.anchor_shapes needs as many shapes on each level, for head=decoupled")
    head = DecoupledHead(widths, widths[0], shapes[0], classes)
    for layer, bias in ((head.logits, math.log(_OBJECT_ODDS / classes)), (head.deltas, 0.0)):
        nn.init.normal_(layer.weight, std=0.01)
        nn.init.constant_(layer.get_parameter("bias"), bias)
    return head


@torch.no_grad()
def _multibox_head(widths: list[int], shapes: list[int], classes: int) -> nn.Module:
    head = MultiboxHead(widths, shapes, classes + 1)
    for predictor in head.predictors:
        nn.init.normal_(predictor.get_parameter("weight"), std=0.01)
        fields = predictor.get_parameter("bias").zero_().view(-1, head.fields)
        fields[:, 4] = math.log(classes / _OBJECT_ODDS)
    return head
