"""MLPerf's SSD on ResNet-34: the training benchmark at 300 pixels, and the inference one at 1200."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ssd.boxes import centres_and_sizes, corners
from ssd.core.spec import ModelSpec, Record
from ssd.errors import SsdError
from ssd.models.backbones import Pretrained, timm_model
from ssd.models.detector import Detector, Grid
from ssd.models.references import parts

_CHANNELS = (256, 512, 512, 256, 256, 256)  # of each level
_BOTTLENECKS = (256, 256, 128, 128, 128)  # of each extra block
_PADDINGS = (1, 1, 1, 0, 0)


class MlperfSsdOptions(Record, frozen=True):
    backbone: str


def build_ssd300(spec: ModelSpec, options: MlperfSsdOptions, pretrained: Pretrained | None) -> Detector:
    parts.require_side(spec, 257)  # the last levels' convolutions have no padding
    return _build(spec, options, pretrained, extra_strides=(2, 2, 2, 1, 1), head_stride=1)


def build_ssd1200(spec: ModelSpec, options: MlperfSsdOptions, pretrained: Pretrained | None) -> Detector:
    """SSD300's weight shapes, with strides that thin the boxes out."""
    parts.require_side(spec, 385)
    return _build(spec, options, pretrained, extra_strides=(2, 2, 2, 2, 1), head_stride=3)


class ExtraLevels(nn.Module):
    """The backbone's one map, and five coarser ones."""

    def __init__(self, strides: Sequence[int]) -> None:
        super().__init__()
        self.blocks = nn.ModuleList()
        for before, middle, after, stride, padding in zip(
            _CHANNELS[:-1], _BOTTLENECKS, _CHANNELS[1:], strides, _PADDINGS, strict=True
        ):
            squeeze, expand = nn.Conv2d(before, middle, 1), nn.Conv2d(middle, after, 3, stride, padding)
            nn.init.xavier_uniform_(squeeze.weight)
            nn.init.xavier_uniform_(expand.weight)
            self.blocks.append(nn.Sequential(squeeze, nn.ReLU(inplace=True), expand, nn.ReLU(inplace=True)))

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        levels = list(features)
        for block in self.blocks:
            levels.append(block(levels[-1]))
        return levels


def _build(
    spec: ModelSpec,
    options: MlperfSsdOptions,
    pretrained: Pretrained | None,
    extra_strides: Sequence[int],
    head_stride: int,
) -> Detector:
    generator = parts.ssd_box_generator(spec)

    def place_anchors(grids: list[Grid]) -> list[Tensor]:
        levels = map(centres_and_sizes, parts.generate_anchors(generator, grids, spec.input_size))
        # Unlike torchvision, MLPerf pulls centres that lie past the image's edge back onto it.
        edge = torch.tensor(spec.input_size[::-1])
        return [corners(centres.minimum(edge), sizes) for centres, sizes in levels]

    shapes = generator.num_anchors_per_location()
    return Detector(
        spec,
        backbone=_resnet_at_stride_8(options.backbone, pretrained),
        neck=ExtraLevels(extra_strides),
        head=parts.xavier_head(_CHANNELS, shapes, len(spec.classes) + 1, head_stride),
        place_anchors=place_anchors,
        box_weights=parts.SSD_BOX_WEIGHTS,
        background=True,
        head_stride=head_stride,
    )


def _resnet_at_stride_8(name: str, pretrained: Pretrained | None) -> nn.Module:
    """Up to layer3, which no longer halves the map."""
    if name.partition(".")[0] not in ("resnet18", "resnet34"):
        raise SsdError(f"model.options.backbone must be one of timm's resnet34 or resnet18 weights, not {name!r}")
    body: Any = timm_model(name, pretrained, features_only=True, out_indices=[3], zero_init_last=False)
    body.layer3[0].conv1.stride = body.layer3[0].downsample[0].stride = (1, 1)
    return body
