"""Box coding and overlap, on any leading dimensions. Boxes are corners (x1, y1, x2, y2)."""

import math

import torch
from torch import Tensor

BoxWeights = tuple[float, float]  # deltas are the centre's shift and the log size ratio, times these
MAX_LOG_SCALE = math.log(1000 / 16)  # keeps exp() finite while a model is untrained


def encode(boxes: Tensor, anchors: Tensor, weights: BoxWeights) -> Tensor:
    centres, sizes = centres_and_sizes(boxes)
    anchor_centres, anchor_sizes = centres_and_sizes(anchors)
    shifts, log_scales = (centres - anchor_centres) / anchor_sizes, (sizes / anchor_sizes).log()
    return torch.cat([shifts * weights[0], log_scales * weights[1]], -1)


def decode(deltas: Tensor, anchors: Tensor, weights: BoxWeights) -> Tensor:
    anchor_centres, anchor_sizes = centres_and_sizes(anchors)
    shifts, log_scales = deltas[..., :2] / weights[0], deltas[..., 2:] / weights[1]
    scales = log_scales.clamp(max=MAX_LOG_SCALE).exp()
    return corners(anchor_centres + shifts * anchor_sizes, scales * anchor_sizes)


def centres_and_sizes(boxes: Tensor) -> tuple[Tensor, Tensor]:
    sizes = boxes[..., 2:] - boxes[..., :2]
    return boxes[..., :2] + 0.5 * sizes, sizes


def corners(centres: Tensor, sizes: Tensor) -> Tensor:
    return torch.cat([centres - 0.5 * sizes, centres + 0.5 * sizes], -1)


def iou(first: Tensor, second: Tensor) -> Tensor:
    """Overlap of two box tensors that broadcast together. Not differentiable.

    It works in place, one coordinate at a time: matching calls it on objects x anchors pairs.
    """
    ax1, ay1, ax2, ay2 = first.movedim(-1, 0).contiguous()
    bx1, by1, bx2, by2 = second.movedim(-1, 0).contiguous()
    shared = torch.minimum(ax2, bx2).sub_(torch.maximum(ax1, bx1)).clamp_(min=0)
    shared *= torch.minimum(ay2, by2).sub_(torch.maximum(ay1, by1)).clamp_(min=0)
    return shared.div_(((ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1)).sub_(shared))


def generalized_iou(first: Tensor, second: Tensor) -> Tensor:
    """Differentiable GIoU of matching rows. torchvision's picks rows by mask, which syncs with the host."""
    ax1, ay1, ax2, ay2 = first.movedim(-1, 0).contiguous()
    bx1, by1, bx2, by2 = second.movedim(-1, 0).contiguous()
    width, height = ax2 - ax1 + bx2 - bx1, ay2 - ay1 + by2 - by1  # of both together
    shared_width = torch.minimum(ax2, bx2) - torch.maximum(ax1, bx1)
    shared_height = torch.minimum(ay2, by2) - torch.maximum(ay1, by1)
    shared = shared_width.relu() * shared_height.relu()
    union = (ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - shared + 1e-7
    hull = (width - shared_width) * (height - shared_height) + 1e-7
    return shared / union + union / hull - 1
