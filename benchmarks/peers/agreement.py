"""Whether two sides found the same objects."""

from collections.abc import Sequence

import numpy as np
import torch
from torchvision.ops import box_iou

from ssd.core.detections import Detections, Image

_COMPARED, _SAME_IOU = 10, 0.9


def agreement(ours: Sequence[Detections], theirs: Sequence[Detections], images: Sequence[Image]) -> float:
    """The share of each side's best detections that the other has too. torchvision clips boxes to the image."""
    twinned = []
    for *pair, image in zip(ours, theirs, images, strict=True):
        boxes = [torch.from_numpy(found.boxes.clip(0, image.shape[1::-1] * 2)) for found in pair]
        alike = (box_iou(*boxes).numpy() >= _SAME_IOU) & (pair[0].labels[:, None] == pair[1].labels)
        twinned += [*alike.any(1)[:_COMPARED], *alike.any(0)[:_COMPARED]]
    return float(np.mean(twinned)) if twinned else 0.0
