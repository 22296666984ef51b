"""What the reference builders share."""

from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor, nn
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator
from torchvision.models.detection.image_list import ImageList

from ssd.core.spec import ModelSpec
from ssd.errors import SsdError
from ssd.models.detector import Grid
from ssd.models.heads import MultiboxHead

SSD_BOX_WEIGHTS = (10.0, 5.0)


class AsList(nn.Module):
    """torchvision's feature extractors name their maps; heads here take them in order."""

    def forward(self, features: Mapping[str, Tensor]) -> list[Tensor]:
        return list(features.values())


def ssd_box_generator(spec: ModelSpec) -> DefaultBoxGenerator:
    """The SSD paper's boxes for COCO. Its steps fit only 300 pixels; at any other size each grid spans the image."""
    return DefaultBoxGenerator(
        aspect_ratios=[[2], [2, 3], [2, 3], [2, 3], [2], [2]],
        scales=[0.07, 0.15, 0.33, 0.51, 0.69, 0.87, 1.05],
        steps=[8, 16, 32, 64, 100, 300] if spec.input_size == (300, 300) else None,
    )


def require_side(spec: ModelSpec, least: int) -> None:
    if min(spec.input_size) < least:
        raise SsdError(f"{spec.architecture} needs a model.input_size of at least {least} pixels each way")


def generate_anchors(generator: nn.Module, grids: list[Grid], input_size: tuple[int, int]) -> list[Tensor]:
    """Each level's boxes from one of torchvision's generators, which read only their inputs' shapes."""
    image = ImageList(torch.empty(0, 3, *input_size), [input_size])
    (anchors,) = generator(image, [torch.empty(0, 0, *grid) for grid in grids])
    shapes = generator.num_anchors_per_location()  # type: ignore[operator]
    sizes = [rows * columns * count for (rows, columns), count in zip(grids, shapes, strict=True)]
    return list(anchors.split(sizes))


@torch.no_grad()
def xavier_head(channels: Sequence[int], shapes: Sequence[int], columns: int, stride: int = 1) -> MultiboxHead:
    """Boxes and classes each get the Xavier range that they have in the references, as two convolutions."""
    head = MultiboxHead(channels, shapes, columns, stride)
    for name, parameter in head.named_parameters():
        if name.endswith("weight"):
            for part in parameter.unflatten(0, (-1, head.fields)).split([4, columns], dim=1):
                part.copy_(nn.init.xavier_uniform_(torch.empty_like(part.flatten(0, 1))).view_as(part))
    return head


def by_anchor(levels: Iterable[Tensor], fields: int) -> Tensor:
    """N x (shapes * fields) x H x W maps to N x A x fields. In channels-last memory only the join copies."""
    return torch.cat([level.permute(0, 2, 3, 1).flatten(1).unflatten(1, (-1, fields)) for level in levels], 1)
