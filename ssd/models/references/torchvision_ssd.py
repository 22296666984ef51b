"""torchvision's SSD300 on VGG-16 and SSDLite on MobileNetV3, from its own modules."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

import torch
from msgspec import Meta
from timm.data import IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torchvision.models import mobilenet_v3_large, vgg
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator
from torchvision.models.detection.ssd import SSDFeatureExtractorVGG
from torchvision.models.detection.ssdlite import SSDLiteFeatureExtractorMobileNet, SSDLiteHead

from ssd.core.spec import ModelSpec, Record
from ssd.core.steps import Normalize
from ssd.errors import SsdError
from ssd.models.backbones import Pretrained
from ssd.models.detector import Detector
from ssd.models.references import parts
from ssd.models.references.pretrained import is_torchvision_name, load_features

_VGG_CHANNELS = (512, 1024, 512, 256, 256, 256)
_VGG_STAGE_ENDS = (0, 4, 9, 16, 23, 30)  # layers before each max pool
_MOBILENET_C4 = 13  # the block that halves the map to stride 32; its expansion is the first level


class Vgg16Options(Record, frozen=True):
    backbone: str
    frozen_stages: Annotated[int, Meta(ge=0, lt=len(_VGG_STAGE_ENDS))]


class SsdLiteOptions(Record, frozen=True):
    backbone: str
    full_tail: bool


def build_ssd300(spec: ModelSpec, options: Vgg16Options, pretrained: Pretrained | None) -> Detector:
    parts.require_side(spec, 268)  # the last levels' convolutions have no padding
    features = _vgg16_features(spec, options.backbone, pretrained)
    features[: _VGG_STAGE_ENDS[options.frozen_stages]].requires_grad_(False)
    generator = box_generator(spec)
    head = parts.xavier_head(_VGG_CHANNELS, generator.num_anchors_per_location(), len(spec.classes) + 1)
    for name, parameter in head.named_parameters():
        if name.endswith("bias"):
            nn.init.zeros_(parameter)
    return _detector(spec, SSDFeatureExtractorVGG(features, highres=False), head, generator)


def build_ssdlite(spec: ModelSpec, options: SsdLiteOptions, pretrained: Pretrained | None) -> Detector:
    if pretrained and not options.full_tail:
        raise SsdError("a pretrained MobileNetV3 needs model.options.full_tail=true")
    norm = partial(nn.BatchNorm2d, eps=0.001, momentum=0.03)
    features = mobilenet_v3_large(norm_layer=norm, reduced_tail=not options.full_tail).features
    if pretrained:
        load_features(features, options.backbone, pretrained)
    else:
        for layer in features.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.normal_(layer.weight, std=0.03)
    generator = box_generator(spec)
    channels = [features[_MOBILENET_C4].block[0].out_channels, features[-1].out_channels, 512, 256, 256, 128]
    head = SeparableHead(channels, generator.num_anchors_per_location(), len(spec.classes) + 1, norm)
    return _detector(spec, SSDLiteFeatureExtractorMobileNet(features, _MOBILENET_C4, norm), head, generator)


def box_generator(spec: ModelSpec) -> DefaultBoxGenerator:
    if spec.architecture == "ssdlite320":
        return DefaultBoxGenerator([[2, 3]] * 6, min_ratio=0.2, max_ratio=0.95)
    return parts.ssd_box_generator(spec)


class SeparableHead(SSDLiteHead):
    """Classes and boxes each have a depthwise convolution of their own, so the two cannot be fused."""

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        logits, deltas = (
            parts.by_anchor(
                [block(each) for block, each in zip(branch.module_list, features, strict=True)],
                branch.num_columns,
            )
            for branch in (self.classification_head, self.regression_head)
        )
        return logits, deltas


def _detector(spec: ModelSpec, extractor: nn.Module, head: nn.Module, generator: nn.Module) -> Detector:
    return Detector(
        spec,
        backbone=extractor,
        neck=parts.AsList(),
        head=head,
        place_anchors=lambda grids: parts.generate_anchors(generator, grids, spec.input_size),
        box_weights=parts.SSD_BOX_WEIGHTS,
        background=True,
    )


@torch.no_grad()
def _vgg16_features(spec: ModelSpec, name: str, pretrained: Pretrained | None) -> Any:
    """Without `vgg16()`, which would also make a classifier of 120 million weights."""
    features = vgg.make_layers(vgg.cfgs["D"])
    if pretrained is None:
        for layer in features:
            if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
                layer.bias.zero_()
        return features
    load_features(features, name, pretrained)
    if not (is_torchvision_name(name) and name.endswith("FEATURES")):
        # The published weights take pixels in 0..255. All others learned on ImageNet's unit variance.
        std = next((step.std for step in spec.preprocess if isinstance(step, Normalize)), [1.0] * 3)
        features[0].weight *= (torch.tensor(std) / torch.tensor(IMAGENET_DEFAULT_STD))[:, None, None]
    return features
