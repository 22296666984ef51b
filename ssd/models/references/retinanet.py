"""MLPerf's RetinaNet: torchvision's first version on ResNeXt-50, at a fixed input size."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta
from torch import Tensor, nn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.retinanet import RetinaNetHead
from torchvision.ops.feature_pyramid_network import FeaturePyramidNetwork, LastLevelP6P7

from ssd.core.spec import ModelSpec, Record
from ssd.errors import SsdError
from ssd.models.backbones import Pretrained, timm_model
from ssd.models.detector import Detector
from ssd.models.references import parts

_WIDTH = 256
_ANCHOR_SIZES = ((32, 40, 50), (64, 80, 101), (128, 161, 203), (256, 322, 406), (512, 645, 812))
_STAGES = ("conv1", "layer1", "layer2", "layer3", "layer4")


class RetinaNetOptions(Record, frozen=True):
    backbone: str
    frozen_stages: Annotated[int, Meta(ge=0, le=len(_STAGES))]


def build(spec: ModelSpec, options: RetinaNetOptions, pretrained: Pretrained | None) -> Detector:
    body = _resnet(options, pretrained)
    pyramid = Pyramid(body.feature_info.channels(), _WIDTH, LastLevelP6P7(_WIDTH, _WIDTH))
    generator = AnchorGenerator(_ANCHOR_SIZES, (0.5, 1.0, 2.0))
    return Detector(
        spec,
        backbone=nn.Sequential(OrderedDict(body=body, fpn=pyramid)),  # under the reference's key names
        neck=parts.AsList(),
        head=TowerHead(_WIDTH, generator.num_anchors_per_location()[0], len(spec.classes)),
        place_anchors=lambda grids: parts.generate_anchors(generator, grids, spec.input_size),
        box_weights=(1.0, 1.0),
        background=False,
    )


class Pyramid(FeaturePyramidNetwork):
    def forward(self, features: Sequence[Tensor]) -> dict[str, Tensor]:
        return super().forward({str(level): feature for level, feature in enumerate(features)})


class TowerHead(RetinaNetHead):
    """A class tower and a box tower, each shared by all levels."""

    def forward(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        classes, boxes = self.classification_head, self.regression_head
        return (
            parts.by_anchor([classes.cls_logits(classes.conv(each)) for each in features], classes.num_classes),
            parts.by_anchor([boxes.bbox_reg(boxes.conv(each)) for each in features], 4),
        )


def _resnet(options: RetinaNetOptions, pretrained: Pretrained | None) -> Any:
    """layer2 to layer4. The trainer keeps a BatchNorm that does not learn on its running statistics."""
    if not options.backbone.startswith(("resnet", "resnext")) or options.backbone.startswith("resnetv2"):
        raise SsdError(f"model.options.backbone must be a ResNet or ResNeXt of timm's, not {options.backbone!r}")
    body = timm_model(options.backbone, pretrained, features_only=True, out_indices=[2, 3, 4], zero_init_last=False)
    for name, layer in body.named_modules():
        if name in _STAGES[: options.frozen_stages] or isinstance(layer, nn.BatchNorm2d):
            layer.requires_grad_(False)
    return body
