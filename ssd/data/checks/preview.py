"""The training data as a model meets it: against its default boxes, and after augmentation."""

import math
from contextlib import suppress

import numpy as np
import PIL.Image
import torch

from ssd.boxes import iou
from ssd.core.drawing import draw_boxes
from ssd.core.structures import Split
from ssd.data.checks.summary import Coverage
from ssd.data.samples import Samples
from ssd.errors import SsdError

_MIN_IOU = 0.5
_MAX_OBJECTS = 20_000  # a seeded sample of this many gives the share to within about 0.01
_PAIRS_AT_ONCE = 4_000_000
_TILE_SIDE = 480
_GAP = 4


def coverage(split: Split, anchors: torch.Tensor, input_size: tuple[int, int]) -> Coverage:
    """`split` has clean boxes; `anchors` are corners in an input of (height, width) `input_size`."""
    rows = np.random.default_rng(0).permutation(len(split.boxes))[:_MAX_OBJECTS]
    scales = np.tile(input_size[::-1] / split.sizes[split.box_images()[rows]], 2)
    boxes = torch.from_numpy(split.boxes[rows] * scales).float()
    chunks = boxes.split(max(1, _PAIRS_AT_ONCE // len(anchors)))
    covered = torch.cat([iou(chunk[:, None], anchors).amax(1) >= _MIN_IOU for chunk in chunks]).numpy()
    labels = split.labels[rows]
    per_class = {split.classes[label]: float(covered[labels == label].mean()) for label in np.unique(labels)}
    return Coverage(input_size, _MIN_IOU, float(covered.mean()), per_class)


def contact_sheet(samples: Samples, count: int) -> PIL.Image.Image | None:
    """A grid of up to `count` augmented images with their boxes, or None if no image can be read."""
    split = samples.split
    order = np.random.default_rng(0).permutation(np.flatnonzero(split.sizes.all(axis=1)))
    tiles = []
    for place, index in enumerate(np.resize(order, count).tolist()):
        with suppress(SsdError):  # the check has named each unreadable image
            tiles.append(draw_boxes(*samples.draw(index, seed=(0, place)), split.classes, max_side=_TILE_SIDE))
    if not tiles:
        return None
    columns = math.ceil(math.sqrt(len(tiles)))
    width, height = tiles[0].width + _GAP, tiles[0].height + _GAP
    sheet = PIL.Image.new("RGB", (columns * width - _GAP, math.ceil(len(tiles) / columns) * height - _GAP), "white")
    for place, tile in enumerate(tiles):
        sheet.paste(tile, (place % columns * width, place // columns * height))
    return sheet
