"""From the outputs of another tool's model to detections."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ssd.config.adapter import CENTRE_AND_SIZE, CORNERS, Head, Output
from ssd.core.detections import Detections
from ssd.core.spec import NmsSettings
from ssd.errors import SsdError
from ssd.runtimes.sample import Sample

Columns = dict[str, np.ndarray]  # by name, each of length D; `class_scores` is D x classes


@dataclass(frozen=True)
class Reader:
    head: Head
    positions: tuple[int, ...]  # of the head's outputs among the file's
    class_of_label: np.ndarray  # an index into the spec's classes for each of the file's labels; -1 for none

    def read(
        self, arrays: Sequence[np.ndarray], row: int, sample: Sample, size: tuple[int, int], nms: NmsSettings
    ) -> Detections:
        """The detections in image `row` of a batch, which the network saw at `size` (width, height)."""
        columns: Columns = {}
        for output, position in zip(self.head.outputs, self.positions, strict=True):
            columns |= _columns(arrays[position], output, row)
        rows, scores, labels = self._candidates(columns, row, nms)
        boxes = _corners(columns, rows)
        if self.head.units == "fractions":
            boxes *= np.array(size * 2, np.float32)
        kept = _suppressed(boxes, scores, labels, nms) if self.head.needs_nms else slice(None)
        return Detections(_on_source(boxes[kept], sample, nms.clip), scores[kept], labels[kept])

    def _candidates(self, columns: Columns, row: int, nms: NmsSettings) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(rows, scores, classes), best first. Each box has only its likeliest class."""
        by_class = self._class_scores(columns["class_scores"]) if "class_scores" in columns else None
        scores = columns["score"] if by_class is None else by_class.max(axis=1)
        if "objectness" in columns:
            scores = scores * columns["objectness"]
        passes = scores > nms.min_score
        if "image" in columns:
            passes &= columns["image"] == row
        rows = np.flatnonzero(passes)
        rows = rows[np.argsort(-scores[rows], kind="stable")][: nms.candidates]
        labels = columns["label"][rows].astype(np.int64) if by_class is None else by_class[rows].argmax(axis=1)
        if len(labels) and not 0 <= labels.min() <= labels.max() < len(self.class_of_label):
            raise SsdError(
                f"the model gave labels from {labels.min()} to {labels.max()}, and its class names end at "
                f"{len(self.class_of_label) - 1}: set adapter.classes, or another adapter"
            )
        classes = self.class_of_label[labels]
        rows = rows[classes >= 0]
        return rows, scores[rows].astype(np.float32), classes[classes >= 0]

    def _class_scores(self, values: np.ndarray) -> np.ndarray:
        values = values.astype(np.float32, copy=False)
        if self.head.activation == "sigmoid":
            values = 0.5 + 0.5 * np.tanh(values / 2)  # which cannot overflow
        elif self.head.activation == "softmax":
            values = np.exp(values - values.max(axis=1, keepdims=True))
            values /= values.sum(axis=1, keepdims=True)
        return {"first": values[:, 1:], "last": values[:, :-1], None: values}[self.head.no_object]


def _columns(array: np.ndarray, output: Output, row: int) -> Columns:
    leading = tuple(row if axis == "N" else 0 for axis in output.layout if axis in "N1")
    table = array[leading]
    if "C" not in output.layout:
        return {output.columns[0]: table}
    if output.layout.endswith("CD"):
        table = table.T
    if not fits_columns(output, table.shape[1]):
        raise SsdError(f"the adapter expects the columns {', '.join(output.columns)}, and the model gave {array.shape}")
    return {
        name: table[:, index:] if name == "class_scores" else table[:, index]
        for index, name in enumerate(output.columns)
    }


def fits_columns(output: Output, count: int) -> bool:
    return count >= len(output.columns) if "class_scores" in output.columns else count == len(output.columns)


def _corners(columns: Columns, rows: np.ndarray) -> np.ndarray:
    names = CORNERS if CORNERS[0] in columns else CENTRE_AND_SIZE
    boxes = np.stack([columns[name][rows] for name in names], axis=1, dtype=np.float32)
    if names == CORNERS:
        return boxes
    centres, halves = boxes[:, :2], boxes[:, 2:] / 2
    return np.hstack([centres - halves, centres + halves])


def _suppressed(boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, nms: NmsSettings) -> np.ndarray:
    """The rows that survive NMS, best first. Class by class it has far fewer pairs to compare."""
    rectangles = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    groups = np.zeros_like(labels) if nms.agnostic else labels
    survives = np.zeros(len(boxes), bool)
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        survives[rows[cv2.dnn.NMSBoxes(rectangles[rows], scores[rows], 0, nms.iou)]] = True  # type: ignore[arg-type]
    return np.flatnonzero(survives)[: nms.max_detections]


def _on_source(boxes: np.ndarray, sample: Sample, clip: bool) -> np.ndarray:
    assert sample.content is not None
    low, high = sample.content[[0, 1, 0, 1]], sample.content[[2, 3, 2, 3]]
    if clip:
        boxes = boxes.clip(low, high)
    return (boxes - low) * sample.to_source
