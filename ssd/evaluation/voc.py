"""Pascal VOC 2007's mean average precision, by its development kit's rules."""

import numpy as np

from ssd.core.structures import Split
from ssd.evaluation.coco import scorable
from ssd.evaluation.matching import rows_by
from ssd.evaluation.table import DetectionTable, to_corners

_MIN_IOU = 0.5
_RECALL_LEVELS = np.linspace(0, 1, 11)


def mean_average_precision(split: Split, found: DetectionTable) -> float | None:
    """The 11-point mean over the classes that have an object. Crowds count as difficult."""
    split = scorable(split)
    found = found[np.argsort(-found.scores, kind="stable")]
    excused = split.difficult | split.crowd
    claimed = _claimed_boxes(split, found)
    # Unlike in COCO, a detection whose box is already taken does not try the next: it is false.
    correct = np.zeros(len(found), bool)
    correct[np.unique(claimed, return_index=True)[1]] = True
    correct &= claimed >= 0
    counted = ~np.isin(claimed, np.flatnonzero(excused))
    objects = np.bincount(split.labels[~excused], minlength=len(split.classes))
    precisions = [
        _average_precision(correct[counted & (found.labels == label)], objects[label])
        for label in np.flatnonzero(objects)
    ]
    return float(np.mean(precisions)) if precisions else None


def _claimed_boxes(split: Split, found: DetectionTable) -> np.ndarray:
    """For each detection, the row of the box of its class that it overlaps most, or -1 if that is too little."""
    claimed, corners = np.full(len(found), -1), to_corners(found.boxes)
    for image, rows in enumerate(rows_by(found.images, len(split))):
        own = split.rows(image)
        if rows.size and own.stop > own.start:
            ious = _inclusive_ious(corners[rows, None], split.boxes[own])
            ious[found.labels[rows, None] != split.labels[own]] = 0
            claimed[rows] = np.where(ious.max(axis=1) >= _MIN_IOU, own.start + ious.argmax(axis=1), -1)
    return claimed


def _inclusive_ious(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """VOC's corners name pixels, so a box is one wider than their difference."""

    def area(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return (high - low + 1).clip(min=0).prod(axis=-1)

    shared = area(np.maximum(first[..., :2], second[..., :2]), np.minimum(first[..., 2:], second[..., 2:]))
    return shared / (area(first[..., :2], first[..., 2:]) + area(second[..., :2], second[..., 2:]) - shared)


def _average_precision(correct: np.ndarray, objects: int) -> float:
    """`correct` is in order of score."""
    hits = correct.cumsum()
    precision, recall = hits / np.arange(1, len(hits) + 1), hits / objects
    return float(np.mean([precision[recall >= level].max(initial=0) for level in _RECALL_LEVELS]))
