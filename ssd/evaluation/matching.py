"""Which detection found which box. COCO's rules, kept per detection for the error analysis."""

import itertools
from dataclasses import dataclass

import numpy as np
from hotcoco.primitives import bbox_iou

from ssd.core.structures import Split
from ssd.evaluation.coco import detection_limit, image_ranks, scorable
from ssd.evaluation.table import DetectionTable, to_xywh

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
NEAR_IOU = 0.1  # a detection that overlaps a box less than this has nothing to do with it


@dataclass(frozen=True, eq=False)
class Overlaps:
    """Pairs of a detection and a box in one image, of any classes, ordered by detection and then IoU."""

    detections: np.ndarray  # int64 P
    boxes: np.ndarray  # int64 P, rows of the split
    ious: np.ndarray  # float64 P

    def __getitem__(self, rows: np.ndarray) -> "Overlaps":
        return Overlaps(self.detections[rows], self.boxes[rows], self.ious[rows])


@dataclass(frozen=True, eq=False)
class Matches:
    split: Split
    found: DetectionTable  # best first, within the limit for each class in each image
    wanted: np.ndarray  # bool M: the box is neither a crowd nor difficult
    overlaps: Overlaps  # with wanted boxes only
    hit: np.ndarray  # bool T x D: at this IoU threshold the detection found a box
    ignored: np.ndarray  # bool T x D: it found none, and lies on a crowd or a difficult box
    finder: np.ndarray  # int64 M: the detection that found the box at IoU 0.5, or -1


def match(split: Split, found: DetectionTable, max_detections: int | None) -> Matches:
    split = scorable(split)
    found = found[np.lexsort((image_ranks(split)[found.images], -found.scores))]
    groups = found.images * len(split.classes) + found.labels
    within_limit = _places(groups) < detection_limit(split, max_detections)
    found, groups = found[within_limit], groups[within_limit]

    wanted = ~(split.crowd | split.difficult) & (split.areas >= 0)
    overlaps = _overlaps(split, found)
    same_class = found.labels[overlaps.detections] == split.labels[overlaps.boxes]
    candidates = overlaps[same_class & (overlaps.ious >= IOU_THRESHOLDS[0])]
    hit, finder = _assign(candidates[wanted[candidates.boxes]], groups, len(wanted))

    excuses = candidates[~wanted[candidates.boxes]]
    best_excuse = np.zeros(len(found))
    np.maximum.at(best_excuse, excuses.detections, excuses.ious)
    ignored = ~hit & (best_excuse >= IOU_THRESHOLDS[:, None])
    return Matches(split, found, wanted, overlaps[wanted[overlaps.boxes]], hit, ignored, finder)


def rows_by(keys: np.ndarray, count: int) -> list[np.ndarray]:
    """For each key in `range(count)`, the rows that hold it, in order."""
    order = np.argsort(keys, kind="stable")
    bounds = keys[order].searchsorted(np.arange(count + 1))
    return [order[start:stop] for start, stop in itertools.pairwise(bounds)]


def _places(groups: np.ndarray) -> np.ndarray:
    """How many earlier rows belong to each row's group."""
    order = np.argsort(groups, kind="stable")
    in_order = groups[order]
    places = np.empty_like(order)
    places[order] = np.arange(len(order)) - in_order.searchsorted(in_order)
    return places


def _overlaps(split: Split, found: DetectionTable) -> Overlaps:
    truth = to_xywh(split.boxes)
    parts = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
    for image, rows in enumerate(rows_by(found.images, len(split))):
        own = split.rows(image)
        if rows.size and own.stop > own.start:
            ious = bbox_iou(found.boxes[rows], truth[own], split.crowd[own])
            detection, box = np.nonzero(ious >= NEAR_IOU)
            parts.append((rows[detection], box + own.start, ious[detection, box]))
    pairs = Overlaps(*(np.concatenate(column) for column in zip(*parts, strict=True)))
    return pairs[np.lexsort((pairs.ious, pairs.detections))]


def _assign(candidates: Overlaps, groups: np.ndarray, box_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each detection in turn takes the free box that it overlaps most.

    Only detections of one class in one image compete, so the nth of every group all move at once.
    """
    hit = np.zeros((len(IOU_THRESHOLDS), len(groups)), bool)
    finder = np.full((len(IOU_THRESHOLDS), box_count), -1)
    contenders, owner = np.unique(candidates.detections, return_inverse=True)
    turns = _places(groups[contenders])[owner]
    for rows in rows_by(turns, turns.max(initial=-1) + 1):
        pairs = candidates[rows]
        available = (finder[:, pairs.boxes] < 0) & (pairs.ious >= IOU_THRESHOLDS[:, None])  # T x P
        starts = np.flatnonzero(np.diff(pairs.detections, prepend=-1))
        # A detection's pairs are in order of IoU, so its last available one is its best.
        best = np.maximum.reduceat(np.where(available, np.arange(len(rows)), -1), starts, axis=1)
        threshold, chosen = np.nonzero(best >= 0)[0], best[best >= 0]
        hit[threshold, pairs.detections[chosen]] = True
        finder[threshold, pairs.boxes[chosen]] = pairs.detections[chosen]
    return hit, finder[0]
