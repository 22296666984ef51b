"""Ranking probable label mistakes, by how firmly a model that has not learnt these labels disagrees with them."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ssd.core.overlap import areas, intersections, ious, survivors_across_classes
from ssd.core.structures import Split
from ssd.evaluation.matching import rows_by
from ssd.evaluation.table import DetectionTable, to_corners

Kind = Literal["missing", "wrong_class", "loose_box", "spurious"]
Box = tuple[float, float, float, float]

MIN_SCORE = 0.1  # of a suspect that is worth listing

_SAME_OBJECT, _TOUCHING = 0.5, 0.1  # IoUs
_TIGHT, _LOOSE = 0.8, 0.5  # a box is not loose at all at the first IoU, and clearly so at the second
_SIZE_BINS = 4
_COMMON, _MIN_COMMON = (
    0.05,
    10,
)  # this share of the labels, or this many, as suspects of a kind halve the next one's score
_FAINT = 0.05  # times the threshold: a detection this strong on a label halves the suspicion that it is spurious


class Suspect(Struct, frozen=True):
    file: str
    kind: Kind
    score: float  # from 0 to 1. It orders the suspects, and is no probability
    label_box: Box | None  # corners; None for `missing`
    label_class: str | None
    model_box: Box | None  # None for `spurious`
    model_class: str | None
    image: int  # an index into the split


class Audit(Struct, frozen=True):
    """`suspects.json`."""

    weights: str
    split: str
    images: int
    labels: int
    trained_on: int | None  # of the images
    suspects: list[Suspect]


def find_suspects(split: Split, found: DetectionTable, threshold: float) -> list[Suspect]:
    """Likeliest first. `found` should reach well below `threshold`, the score at which the model is used."""
    corners, by_image = to_corners(found.boxes), rows_by(found.images, len(split))
    views = [
        _View(split, index, corners[rows], found.scores[rows], found.labels[rows], max(threshold, 0.05))
        for index, rows in enumerate(by_image)
    ]
    visibility = _visibility(split, np.concatenate([np.empty(0), *(view.noticed for view in views)]))
    suspects = [suspect for view in views for suspect in view.suspects(visibility[split.rows(view.index)])]
    return _interleaved([each for each in suspects if each.score >= MIN_SCORE], len(split.boxes))


def _interleaved(suspects: list[Suspect], labels: int) -> list[Suspect]:
    """Best first, with each score lowered by the number of its kind before it.

    A disagreement that is common is more likely the model's weakness, and must not bury the rarer kinds.
    """
    before: Counter[str] = Counter()
    discounted = []
    for suspect in sorted(suspects, key=lambda each: -each.score):
        commonness = before[suspect.kind] / max(_COMMON * labels, _MIN_COMMON)
        discounted.append(replace(suspect, score=round(suspect.score / (1 + commonness), 4)))
        before[suspect.kind] += 1
    return sorted(discounted, key=lambda each: -each.score)


def _visibility(split: Split, noticed: np.ndarray) -> np.ndarray:
    """For each label, how well the model notices objects of its size. Its silence says little where it is blind."""
    relative = np.nan_to_num(areas(split.boxes) / split.sizes[split.box_images()].prod(axis=1, dtype=float).clip(min=1))
    bins = np.argsort(np.argsort(relative)) * _SIZE_BINS // max(len(relative), 1)
    return (np.bincount(bins, noticed > 0.25, _SIZE_BINS) / np.bincount(bins, minlength=_SIZE_BINS).clip(min=1))[bins]


class _View:
    """One image: its G labels, and its D detections, best first, with scores as multiples of the threshold."""

    def __init__(
        self, split: Split, index: int, boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, threshold: float
    ) -> None:
        order = np.argsort(-scores, kind="stable")
        self.split, self.index, self.rows = split, index, split.rows(index)
        self.boxes, self.strengths, self.labels = boxes[order], scores[order] / threshold, labels[order]
        self.truth = np.nan_to_num(split.boxes[self.rows])
        self.overlaps = ious(self.truth, self.boxes)  # G x D
        self.same_class = split.labels[self.rows, None] == self.labels
        # A detection speaks for the label that it overlaps most.
        self.own = self.overlaps >= self.overlaps.max(axis=0, initial=0) * 0.9
        self.noticed = self._best(self.own * np.minimum(self.overlaps / _SAME_OBJECT, 1) ** 4)[0]

    def suspects(self, visibility: np.ndarray) -> Iterator[Suspect]:
        """At most one for each label, and one for each object that has no label."""
        agreeing = self._best(self.same_class & (self.overlaps >= _SAME_OBJECT))[0]
        other, other_rows = self._best(~self.same_class & self.own & (self.overlaps >= _SAME_OBJECT))
        nearby, nearby_rows = self._best(self.same_class & self.own & (self.overlaps >= _TOUCHING))
        fitting = self._best(self.same_class & (self.overlaps >= _TIGHT))[0]
        fit = self.overlaps[np.arange(len(nearby)), nearby_rows] if len(self.boxes) else np.zeros(len(nearby))
        looseness = ((_TIGHT - fit) / (_TIGHT - _LOOSE)).clip(0, 1)
        scores: dict[Kind, np.ndarray] = {
            "wrong_class": _conviction(other) * (1 - _conviction(2 * agreeing / other.clip(min=1e-9))),
            "loose_box": _conviction(nearby - fitting) * looseness,
            "spurious": visibility / (1 + self.noticed / _FAINT),
        }
        detections = {"wrong_class": other_rows, "loose_box": nearby_rows}
        explained = np.zeros(len(self.boxes), bool)
        ignored = self.split.crowd[self.rows] | self.split.difficult[self.rows]
        for label in np.flatnonzero(~ignored).tolist():
            kind = max(scores, key=lambda each: scores[each][label])
            row = int(detections[kind][label]) if kind in detections else None
            if row is not None and scores[kind][label] >= MIN_SCORE:
                explained[row] = True
            yield self._suspect(kind, scores[kind][label], label, row)
        yield from self._missing(explained)

    def _missing(self, explained: np.ndarray) -> Iterator[Suspect]:
        rows = np.flatnonzero(_conviction(self.strengths) >= MIN_SCORE)
        rows = rows[survivors_across_classes(self.boxes[rows], np.arange(len(rows)), _SAME_OBJECT)]
        crowds = self.truth[self.split.crowd[self.rows]]
        in_crowd = intersections(crowds, self.boxes[rows]).max(axis=0, initial=0) > areas(self.boxes[rows]) / 2
        for row in rows[~in_crowd & ~explained[rows]].tolist():
            closeness = (self.overlaps[:, row].max(initial=0) - _TOUCHING) / (_SAME_OBJECT - _TOUCHING)
            yield self._suspect(
                "missing", _conviction(self.strengths[row]) * (1 - np.clip(closeness, 0, 1) ** 2), None, row
            )

    def _best(self, eligible: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each label, the strength and the row of the best detection that is `eligible`, wholly or in part."""
        if not eligible.size:
            return np.zeros(len(eligible)), np.zeros(len(eligible), np.int64)
        strengths = eligible * self.strengths
        return strengths.max(axis=1), strengths.argmax(axis=1)

    def _suspect(self, kind: Kind, score: float, label: int | None, row: int | None) -> Suspect:
        classes = self.split.classes
        return Suspect(
            file=self.split.paths[self.index].decode(errors="backslashreplace"),
            kind=kind,
            score=round(float(score), 4),
            label_box=None if label is None else tuple(self.truth[label].round(2).tolist()),
            label_class=None if label is None else classes[self.split.labels[self.rows][label]],
            model_box=None if row is None else tuple(self.boxes[row].round(2).tolist()),
            model_class=None if row is None else classes[self.labels[row]],
            image=self.index,
        )


def _conviction(strengths: np.ndarray) -> np.ndarray:
    """From 0 to 1, and a half at the threshold."""
    return np.maximum(strengths, 0) ** 3 / (1 + np.maximum(strengths, 0) ** 3)
