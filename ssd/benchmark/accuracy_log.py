"""MLPerf's accuracy log. A detection is 7 float32s: sample index, ymin, xmin, ymax, xmax, score, label."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from ssd.core.detections import Detections
from ssd.core.structures import Split
from ssd.errors import SsdError

ROW_BYTES = 28

_BOX_COLUMNS = np.array([2, 1, 4, 3])  # of x1, y1, x2 and y2
_EXACT_IN_FLOAT32 = 2**24


class _Entry(msgspec.Struct):
    qsl_idx: int
    data: str


class AccuracyLog:
    """Coordinates are fractions of the image. Labels are the data set's category ids, where a float holds them."""

    def __init__(self, split: Split, classes: int = 0) -> None:
        """`classes` is how many labels the model has. Where the data has fewer, the log holds the model's own."""
        self._frames = np.tile(split.sizes, 2).astype(np.float32)
        numeric = all(isinstance(key, int) and abs(key) <= _EXACT_IN_FLOAT32 for key in split.category_ids)
        count = max(classes, len(split.classes))
        self.category_ids = np.array(
            split.category_ids if numeric and count == len(split.classes) else range(count), np.int64
        )

    def encode(self, indices: Sequence[int], found: Sequence[Detections]) -> np.ndarray:
        """The rows of all these images, one image after another."""
        owners = np.repeat(indices, [len(each) for each in found])
        rows = np.empty((len(owners), 7), np.float32)
        rows[:, 0] = owners
        rows[:, _BOX_COLUMNS] = np.concatenate([each.boxes for each in found]) / self._frames[owners]
        rows[:, 5] = np.concatenate([each.scores for each in found])
        rows[:, 6] = self.category_ids[np.concatenate([each.labels for each in found])]
        return rows

    def read(self, path: Path) -> list[Detections]:
        """One `Detections` for each image of the split. MultiStream repeats a few to fill its last query."""
        try:
            data = {entry.qsl_idx: entry.data for entry in msgspec.json.decode(path.read_bytes(), type=list[_Entry])}
        except msgspec.DecodeError as error:
            raise SsdError(f"LoadGen could not write {path}: is the disk full?") from error
        if len(data) != len(self._frames):
            raise SsdError(f"{path} covers {len(data)} of {len(self._frames)} images")
        order = self.category_ids.argsort()
        detections = []
        for index, frame in enumerate(self._frames):
            rows = np.frombuffer(bytes.fromhex(data[index]), np.float32).reshape(-1, 7)
            boxes = (rows[:, _BOX_COLUMNS] * frame).astype(np.float32)
            detections.append(Detections(boxes, rows[:, 5], order[self.category_ids[order].searchsorted(rows[:, 6])]))
        return detections
