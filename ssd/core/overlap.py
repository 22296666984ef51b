"""Overlap and suppression of a few boxes on the host. NumPy only; `ssd.boxes` has the forms for tensors."""

import numpy as np


def areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A x B areas, for A x 4 and B x 4 corners."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    return np.maximum(sides[..., 0], 0) * np.maximum(sides[..., 1], 0)


def ious(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shared = intersections(first, second)
    return shared / np.maximum(areas(first)[:, None] + areas(second) - shared, 1e-9)


def survivors_across_classes(boxes: np.ndarray, labels: np.ndarray, iou: float) -> np.ndarray:
    """A mask of the boxes, best first, that no better survivor of another class overlaps by more than `iou`."""
    keep = np.ones(len(boxes), bool)
    if len(boxes) > 1 and (labels != labels[0]).any():
        rivals = np.triu((ious(boxes, boxes) > iou) & (labels[:, None] != labels), 1)
        for row in np.flatnonzero(rivals.any(axis=1)):
            if keep[row]:
                keep &= ~rivals[row]
    return keep
