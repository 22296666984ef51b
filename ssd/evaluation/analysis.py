"""Where a detector fails: the threshold to ship, and the errors left at that threshold."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from ssd.config.evaluation import EvaluationSettings
from ssd.core.detections import Detections
from ssd.core.structures import Split
from ssd.evaluation.bootstrap import ap_interval
from ssd.evaluation.coco import Scores
from ssd.evaluation.matching import IOU_THRESHOLDS, Matches, match
from ssd.evaluation.metrics import Analysis, Cause, Confusion, Example, Mark, OperatingPoint, Outcome, Tally
from ssd.evaluation.table import DetectionTable, to_corners

_OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
_CODE = {outcome: code for code, outcome in enumerate(_OUTCOMES)}
_EXAMPLES = 6  # best images, and as many worst
_THRESHOLDS = np.linspace(0, 1, 51)


def analyse(split: Split, found: DetectionTable, scores: Scores, settings: EvaluationSettings) -> Analysis:
    matches = match(split, found, settings.max_detections)
    best, points = _sweep(matches)
    errors = _Errors(matches, best.threshold if best else -np.inf)
    by_class = errors.tallies(matches.split.labels, errors.found.labels, len(split.classes))
    best_images, worst_images = errors.extremes()
    return Analysis(
        threshold=best.threshold if best else None,
        F1=best.F1 if best else 0.0,
        AP_interval=ap_interval(matches, settings.resamples, settings.seed),
        tally=Tally(*by_class.sum(axis=0).tolist()),
        false_by_cause={cause: int((errors.outcomes == _CODE[cause]).sum()) for cause in get_args(Cause)},
        per_class={name: Tally(*row) for name, row in zip(split.classes, by_class.tolist(), strict=True)},
        confusion=errors.confusion(),
        operating_points=points,
        precision_curves={
            name: scores.precision[0, :, label].round(4).tolist()
            for label, name in enumerate(split.classes)
            if scores.per_class[name] is not None
        },
        best_images=best_images,
        worst_images=worst_images,
        suspect_labels=errors.firm_disagreements(),
    )


def best_threshold(split: Split, detections: Sequence[Detections], max_detections: int | None) -> float | None:
    """`analyse`'s threshold alone."""
    best, _ = _sweep(match(split, DetectionTable.stack(detections), max_detections))
    return best.threshold if best else None


def _sweep(matches: Matches) -> tuple[OperatingPoint | None, list[OperatingPoint]]:
    """The best F1 over all thresholds, with all classes pooled, and the points at round thresholds."""
    counted = ~matches.ignored[0]
    scores, true = matches.found.scores[counted], matches.hit[0, counted].cumsum()
    if not true.any():
        return None, []
    box_count = int(matches.wanted.sum())
    f1 = 2 * true / (np.arange(1, len(true) + 1) + box_count)

    def point(threshold: float, kept: int) -> OperatingPoint:
        hits = int(true[kept - 1])
        return OperatingPoint(threshold, hits / kept, hits / box_count, float(f1[kept - 1]))

    can_cut_after = np.append(scores[1:] < scores[:-1], True)  # no threshold separates equal scores
    last = int(np.argmax(f1 * can_cut_after))
    # Halfway to the next score, so that an export's rounding does not move a detection across it.
    best = point(float(scores[last : last + 2].mean()), last + 1)
    kept = (-scores).searchsorted(-_THRESHOLDS, side="right").tolist()
    return best, [point(round(at, 2), n) for at, n in zip(_THRESHOLDS.tolist(), kept, strict=True) if n]


class _Errors:
    """The outcome of every box, and of every detection at the threshold or above."""

    def __init__(self, matches: Matches, threshold: float) -> None:
        # Detections are matched best first, so dropping the rest leaves these matches as they are.
        kept = int((matches.found.scores >= threshold).sum())
        self.split, self.found = matches.split, matches.found[:kept]
        self.is_found = (matches.finder >= 0) & (matches.finder < kept)
        self.is_missed = matches.wanted & ~self.is_found
        self.is_false = ~(matches.hit[0] | matches.ignored[0])[:kept]

        pairs = matches.overlaps[matches.overlaps.detections < kept]
        same_class = self.found.labels[pairs.detections] == self.split.labels[pairs.boxes]
        close = pairs.ious >= IOU_THRESHOLDS[0]
        self.mislabelled = pairs[close & ~same_class]
        self.outcomes = np.full(kept, _CODE["background"])
        # Where several outcomes apply, the later one stands.
        self.outcomes[pairs.detections[same_class]] = _CODE["location"]
        self.outcomes[self.mislabelled.detections] = _CODE["class"]
        self.outcomes[pairs.detections[close & same_class]] = _CODE["duplicate"]
        self.outcomes[matches.hit[0, :kept]] = _CODE["correct"]
        self.outcomes[matches.ignored[0, :kept]] = _CODE["ignored"]

    def tallies(self, box_keys: np.ndarray, detection_keys: np.ndarray, count: int) -> np.ndarray:
        """count x 3: found, false and missed for each key."""
        members = box_keys[self.is_found], detection_keys[self.is_false], box_keys[self.is_missed]
        return np.column_stack([np.bincount(keys, minlength=count) for keys in members])

    def firm_disagreements(self) -> int:
        """Detections on no label or on one of another class, with a score as high as half the correct ones have."""
        correct = self.found.scores[self.outcomes == _CODE["correct"]]
        firm = self.found.scores >= (np.median(correct) if len(correct) else np.inf)
        return int((firm & np.isin(self.outcomes, [_CODE["background"], _CODE["class"]])).sum())

    def confusion(self) -> list[Confusion]:
        """Each box and each detection counts once: a missed box pairs with one detection of a wrong class."""
        pairs = self.mislabelled
        pairs = pairs[self.is_missed[pairs.boxes] & (self.outcomes[pairs.detections] == _CODE["class"])]
        pairs = pairs[np.diff(pairs.detections, append=-1) != 0]  # each detection's closest box
        pairs = pairs[np.unique(pairs.boxes, return_index=True)[1]]  # each box's best detection

        names = (*self.split.classes, None)
        nothing = len(self.split.classes)
        predicted = np.where(self.is_found, self.split.labels, nothing)
        predicted[pairs.boxes] = self.found.labels[pairs.detections]
        unexplained = self.is_false.copy()
        unexplained[pairs.detections] = False
        of_boxes = (self.split.labels * len(names) + predicted)[self.is_found | self.is_missed]
        of_detections = nothing * len(names) + self.found.labels[unexplained]
        cells, counts = np.unique(np.concatenate([of_boxes, of_detections]), return_counts=True)
        return [
            Confusion(names[cell // len(names)], names[cell % len(names)], count)
            for cell, count in zip(cells.tolist(), counts.tolist(), strict=True)
        ]

    def extremes(self) -> tuple[list[Example], list[Example]]:
        """The images with the highest F1, busiest first, and those with the most errors. None is in both."""
        tallies = self.tallies(self.split.box_images(), self.found.images, len(self.split))
        found, errors = tallies[:, 0], tallies[:, 1:].sum(axis=1)
        f1 = 2 * found / (2 * found + errors).clip(min=1)
        worst = np.lexsort((f1, -errors))[: min(_EXAMPLES, (len(f1) + 1) // 2)]
        worst = worst[errors[worst] > 0]
        best = np.lexsort((-found, -f1))
        best = best[(found[best] > 0) & ~np.isin(best, worst)][:_EXAMPLES]
        return [self._example(i, tallies[i]) for i in best], [self._example(i, tallies[i]) for i in worst]

    def _outcome(self, row: int) -> Literal["found", "missed", "ignored"]:
        """What became of a labelled box."""
        if self.is_found[row]:
            return "found"
        return "missed" if self.is_missed[row] else "ignored"

    def _example(self, image: int, tally: np.ndarray) -> Example:
        split, found = self.split, self.found
        rows = np.flatnonzero(found.images == image)
        truth = [
            Mark(
                tuple(split.boxes[row].round(1).tolist()),
                split.classes[split.labels[row]],
                self._outcome(row),
            )
            for row in range(split.offsets[image], split.offsets[image + 1])
        ]
        detections = [
            Mark(
                tuple(corners),
                split.classes[found.labels[row]],
                _OUTCOMES[self.outcomes[row]],
                round(float(found.scores[row]), 4),
            )
            for row, corners in zip(rows, to_corners(found.boxes[rows]).round(1).tolist(), strict=True)
        ]
        file = Path(split.paths[image].decode(errors="replace")).name
        return Example(int(image), file, Tally(*tally.tolist()), truth, detections)
