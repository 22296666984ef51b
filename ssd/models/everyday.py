"""The everyday SSD: a timm backbone, a light neck and head, and default boxes fitted to the data."""

import math
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import torch
from msgspec.structs import replace
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn

from ssd.config.model import ModelSettings
from ssd.core.spec import Count, ModelSpec, Record
from ssd.core.structures import Split
from ssd.errors import SsdError
from ssd.models import own_backbone
from ssd.models.anchors import fit_shapes, tile
from ssd.models.architecture import Architecture
from ssd.models.backbones import Pretrained, TimmBackbone, describe_backbone
from ssd.models.detector import Detector
from ssd.models.heads import DecoupledHead, MultiboxHead
from ssd.models.necks import PathAggregationNeck, TopDownNeck
from ssd.models.own_backbone import OwnBackbone
from ssd.models.sizing import fit_input_size, fit_tile, native_side, relative_sizes

_LEVEL_OPTIONS = ("strides", "shapes_per_cell")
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
    backbone: OwnBackbone | TimmBackbone
    if options.backbone.startswith(own_backbone.PREFIX):
        backbone = OwnBackbone(options.backbone, used)
    else:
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


class Everyday(Architecture):
    fixed_options = ("backbone", "frozen_stride")  # frozen layers have lost their BatchNorms

    def fit(self, settings: ModelSettings, train: Split | None) -> ModelSettings:
        """The levels and the normalisation follow the backbone. The rest follows the training data."""
        if settings.backbone:
            own = {"backbone": own_backbone.PREFIX + settings.backbone.name, "frozen_stride": 0}
            settings = replace(settings, options=settings.options | own)
        options: EverydayOptions = self.options(settings.options)
        available, mean, std = _backbone_facts(options.backbone)
        tile_side = fit_tile(train, settings.input_size) if settings.tile == "auto" else settings.tile
        size = settings.input_size or fit_input_size(train, settings.input_scale, tile_side)
        fitted: dict[str, Any] = {}
        if options.anchor_shapes is None:
            finest = min((stride for stride in available if stride >= min(options.strides, default=0)), default=0)
            strides = [stride for stride in options.strides if stride >= finest] or list(options.strides)
            fitted["strides"] = strides  # a level finer than the backbone's finest map does not exist
            if train:
                frames = np.minimum(train.sizes, tile_side) if tile_side else train.sizes
                sizes = relative_sizes(train, frames).clip(max=1) * size[::-1]
                fitted["anchor_shapes"] = fit_shapes(sizes, strides, options.shapes_per_cell)
        seen_side = min(native_side(train), tile_side or math.inf) if train else 0
        shrinks_far = seen_side > _MAX_PLAIN_SHRINK * math.sqrt(size[0] * size[1])
        defaults: dict[Any, dict[str, Any]] = {
            "resize": {"antialias": shrinks_far},
            "normalize": {"mean": mean, "std": std},
        }
        preprocess = tuple(defaults.get(step.get("op"), {}) | step for step in settings.preprocess)
        return replace(
            settings, input_size=size, tile=tile_side, options=settings.options | fitted, preprocess=preprocess
        )

    def from_scratch(self, settings: ModelSettings) -> ModelSettings:
        return replace(settings, options=settings.options | {"frozen_stride": 0})  # random layers are not worth keeping

    def from_shipped(self, settings: ModelSettings, shipped: ModelSpec) -> ModelSettings | None:
        """Take the default boxes that the shipped head is tuned to. None if another backbone is asked for."""
        if not _agree(shipped.options, settings.options, self.fixed_options):
            return None
        if settings.options["anchor_shapes"] or not _agree(shipped.options, settings.options, _LEVEL_OPTIONS):
            return settings
        return replace(settings, options=settings.options | {"anchor_shapes": shipped.options["anchor_shapes"]})

    def inherit(self, settings: ModelSettings, source: ModelSpec) -> ModelSettings:
        """Keep the settings of `source`, and its default boxes unless the levels change."""
        inherited = super().inherit(settings, source)
        if _agree(inherited.options, source.options, _LEVEL_OPTIONS):
            return inherited
        return replace(inherited, options=inherited.options | {"anchor_shapes": settings.options["anchor_shapes"]})

    def settings_of(self, source: ModelSpec) -> dict[str, Any]:
        """The input size and the limits of NMS follow the new data."""
        kept = super().settings_of(source)
        return kept | {"input_size": None, "nms": kept["nms"] | {"candidates": None, "max_detections": None}}


def _backbone_facts(name: str) -> tuple[list[int], list[float], list[float]]:
    """The strides of its maps, and the mean and deviation that its input is normalised with."""
    if name.startswith(own_backbone.PREFIX):
        with torch.random.fork_rng(devices=[]):
            return OwnBackbone(name).strides, list(IMAGENET_DEFAULT_MEAN), list(IMAGENET_DEFAULT_STD)
    layout = describe_backbone(name)
    return layout.strides, layout.mean, layout.std


def _agree(first: dict[str, Any], second: dict[str, Any], keys: tuple[str, ...]) -> bool:
    return all(first.get(key) == second.get(key) for key in keys)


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
