"""The detections of a whole split in flat arrays, so that no step loops over them in Python."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ssd.core.detections import Detections


@dataclass(frozen=True, eq=False)
class DetectionTable:
    """D detections. Boxes are in the form of a COCO results file, so what is scored is what is written."""

    images: np.ndarray  # int64 D, indices into the split
    boxes: np.ndarray  # float64 D x 4, (x, y, width, height)
    scores: np.ndarray  # float64 D
    labels: np.ndarray  # int64 D, 0-based into the split's classes

    @classmethod
    def stack(cls, per_image: Sequence[Detections]) -> "DetectionTable":
        return cls(
            images=np.repeat(np.arange(len(per_image)), [len(found) for found in per_image]),
            boxes=to_xywh(np.concatenate([np.empty((0, 4)), *(found.boxes for found in per_image)])),
            scores=np.concatenate([np.empty(0), *(found.scores for found in per_image)]),
            labels=np.concatenate([np.empty(0, np.int64), *(found.labels for found in per_image)]),
        )

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: np.ndarray | slice) -> "DetectionTable":
        return DetectionTable(self.images[rows], self.boxes[rows], self.scores[rows], self.labels[rows])


def to_xywh(corners: np.ndarray) -> np.ndarray:
    # (x + w) - x is not always w in floats. Rounding restores an annotated size, which decides
    # the match when an IoU lies exactly on a threshold.
    return np.hstack([corners[:, :2], (corners[:, 2:] - corners[:, :2]).round(9)])


def to_corners(xywh: np.ndarray) -> np.ndarray:
    return np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])
