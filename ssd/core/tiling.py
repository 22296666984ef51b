"""Searching a large image in overlapping tiles, where small objects survive the model's resize."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ssd.core.detections import Detections, Image
from ssd.core.overlap import areas, intersections, ious

Window = tuple[int, int, int, int]  # left, top, right, bottom

_EDGE = 0.01  # a box this near a tile's border, as a share of the tile, may be cut by it
_COVERED = 0.5  # a cut box with this share of its area inside another is a piece of that one
_SAME_OBJECT = 0.25  # a smaller piece may be another object, in front of that one


def windows(width: int, height: int, tile: int | None, overlap: float) -> list[Window]:
    """The whole image, which holds the large objects, and then evenly spaced tiles if it exceeds one."""
    whole = (0, 0, width, height)
    if tile is None or max(width, height) <= tile:
        return [whole]

    def spans(length: int) -> list[tuple[int, int]]:
        slack = max(0, length - tile)
        starts = np.linspace(0, slack, math.ceil(slack / (tile * (1 - overlap))) + 1).round().astype(int)
        return [(start, min(start + tile, length)) for start in starts.tolist()]

    grid = itertools.product(spans(height), spans(width))
    return [whole, *((left, top, right, bottom) for (top, bottom), (left, right) in grid)]


def view(image: Image, window: Window, tile: int) -> Image:
    """A window's pixels, as a model that was trained on tiles sees them."""
    return smoothed(crop(image, window), tile)


def crop(image: Image, window: Window) -> Image:
    left, top, right, bottom = window
    return image[top:bottom, left:right]


def smoothed(image: Image, tile: int) -> Image:
    """At most a tile's size each way. The model's own resize would alias anything larger."""
    import cv2  # slow to import

    height, width = image.shape[:2]
    if max(width, height) <= tile:
        return image
    return cv2.resize(image, (min(width, tile), min(height, tile)), interpolation=cv2.INTER_AREA)


def merge(views: Sequence[Window], found: Sequence[Detections], iou: float, faint: float = 0.0) -> Detections:
    """Merge each window's detections by class-wise NMS, in which whole boxes outrank cut ones, unless `faint`.

    A box takes the best score of the cut views of its object, so that a confident one is not lost to a threshold.
    """
    if len(views) == 1:
        return found[0]
    frames = np.repeat(views, [len(each) for each in found], axis=0)
    boxes = np.concatenate([each.boxes for each in found]) + np.tile(frames[:, :2], 2).astype(np.float32)
    scores = np.concatenate([each.scores for each in found])
    labels = np.concatenate([each.labels for each in found])
    inset = (boxes - frames) * [1, 1, -1, -1] / np.tile(frames[:, 2:] - frames[:, :2], 2)
    cut = ((inset < _EDGE) & (frames != views[0])).any(axis=1)

    order = np.lexsort((-scores, cut, scores < faint))
    keep = np.zeros(len(order), bool)
    for label in np.unique(labels):
        rest = order[labels[order] == label]
        while rest.size:
            best, rest = rest[0], rest[1:]
            keep[best] = True
            overlap = ious(boxes[[best]], boxes[rest])[0]
            inside = intersections(boxes[[best]], boxes[rest])[0] / np.maximum(areas(boxes[rest]), 1e-9)
            suppressed = (overlap > iou) | (cut[rest] & (inside > _COVERED))
            scores[best] = scores[rest[suppressed & (overlap >= _SAME_OBJECT)]].max(initial=scores[best])
            rest = rest[~suppressed]
    rows = np.flatnonzero(keep)
    rows = rows[np.argsort(-scores[rows], kind="stable")]
    return Detections(boxes[rows], scores[rows], labels[rows])
