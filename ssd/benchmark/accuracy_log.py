"""MLPerf's accuracy log. A detection is 7 float32s: sample index, ymin, xmin, ymax, xmax, score, label."""

from pathlib import Path

import msgspec
import numpy as np

from ssd.core.detections import Detections
from ssd.core.structures import Split
from ssd.errors import SsdError

_SWAP_XY = [1, 0, 3, 2]
_EXACT_IN_FLOAT32 = 2**24


class _Entry(msgspec.Struct):
    qsl_idx: int
    data: str


class AccuracyLog:
    """Coordinates are fractions of the image. Labels are the data set's category ids, where a float holds them."""

    def __init__(self, split: Split) -> None:
        self._frames = np.tile(split.sizes, 2)
        numeric = all(isinstance(key, int) and abs(key) <= _EXACT_IN_FLOAT32 for key in split.category_ids)
        self._ids = np.array(split.category_ids if numeric else range(len(split.classes)))

    def encode(self, index: int, found: Detections) -> np.ndarray:
        rows = np.empty((len(found), 7), np.float32)
        rows[:, 0] = index
        rows[:, 1:5] = (found.boxes / self._frames[index])[:, _SWAP_XY]
        rows[:, 5] = found.scores
        rows[:, 6] = self._ids[found.labels]
        return rows

    def read(self, path: Path) -> list[Detections]:
        """One `Detections` for each image of the split. MultiStream repeats a few to fill its last query."""
        try:
            data = {entry.qsl_idx: entry.data for entry in msgspec.json.decode(path.read_bytes(), type=list[_Entry])}
        except msgspec.DecodeError as error:
            raise SsdError(f"LoadGen could not write {path}: is the disk full?") from error
        if len(data) != len(self._frames):
            raise SsdError(f"{path} covers {len(data)} of {len(self._frames)} images")
        order = self._ids.argsort()
        detections = []
        for index, frame in enumerate(self._frames):
            rows = np.frombuffer(bytes.fromhex(data[index]), np.float32).reshape(-1, 7)
            boxes = (rows[:, 1:5][:, _SWAP_XY] * frame).astype(np.float32)
            detections.append(Detections(boxes, rows[:, 5], order[self._ids[order].searchsorted(rows[:, 6])]))
        return detections
