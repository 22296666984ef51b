"""Which of a model's detections the user asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np

from ssd.config.predict import PredictOptions
from ssd.core.detections import Detections
from ssd.core.overlap import survivors_across_classes
from ssd.errors import SsdError

SAME_OBJECT_IOU = 0.7  # boxes of two classes that overlap by more are taken for one object


@dataclass(frozen=True)
class Selection:
    thresholds: np.ndarray  # for each class; infinite for one that is not wanted
    across_classes: float | None  # the IoU above which the better box wins, whatever the classes
    max_detections: int | None

    @classmethod
    def of(cls, options: PredictOptions, classes: Sequence[str], default_score: float, iou: float) -> "Selection":
        """`iou` is that of the model's NMS."""
        scores = options.min_score
        thresholds = np.full(len(classes), default_score if scores is None or isinstance(scores, Mapping) else scores)
        if isinstance(scores, Mapping):
            for name, score in scores.items():
                thresholds[_label(name, classes, "min_score")] = score
        if options.classes is not None:
            wanted = [_label(name, classes, "classes") for name in options.classes]
            thresholds[~np.isin(np.arange(len(classes)), wanted)] = np.inf
        across = {None: max(SAME_OBJECT_IOU, iou), True: iou, False: None}[options.agnostic]
        return cls(thresholds.astype(np.float32), across, options.max_detections)

    def confident(self, found: Detections, share: float = 1.0) -> Detections:
        """Those that reach this share of their class's threshold."""
        return found[found.scores >= share * self.thresholds[found.labels]]

    def __call__(self, found: Detections) -> Detections:
        found = self.confident(found)
        if self.across_classes is not None:
            found = found[survivors_across_classes(found.boxes, found.labels, self.across_classes)]
        return found[: self.max_detections] if self.max_detections else found

    def doubt(self, found: Detections) -> float:
        """About how many of an image's detections could have gone either way: each adds 1 at its threshold."""
        found = self.confident(found, share=0.5)
        thresholds = self.thresholds[found.labels]
        distances = np.where(found.scores < thresholds, thresholds / 2, 1 - thresholds).clip(min=1e-6)
        return float((1 - np.abs(found.scores - thresholds) / distances).clip(min=0).sum())


def _label(name: str | int, classes: Sequence[str], setting: str) -> int:
    """A class's label, from its name or the label itself."""
    if str(name) in classes:
        return classes.index(str(name))
    if isinstance(name, int) and 0 <= name < len(classes):
        return name
    near = get_close_matches(str(name), classes, n=1)
    hint = f"did you mean {near[0]!r}?" if near else f"it has {', '.join(classes[:20])}"
    raise SsdError(f"{setting} names {name!r}, which is no class of the model: {hint}")
