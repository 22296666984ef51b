"""A detector whose right answer is known: each red or green patch, as the resized image shows it."""

import cv2
import numpy as np

from ssd.core.spec import ModelSpec, NmsSettings
from ssd.core.steps import Resize, ToFloat
from ssd.runtimes.base import Runtime
from ssd.runtimes.signature import IoOptions, make_signature
from ssd.runtimes.tensors import element_type

SLOTS = 20


class BlobRuntime(Runtime):
    """A patch's score is its brightness. Like a real detector, it misses what the resize makes tiny."""

    name, device, precision = "blobs", "cpu", "fp32"

    def __init__(self, score_threshold=None, batch_size=3, tile=None):
        resize = Resize("bilinear", antialias=False)
        nms = NmsSettings(0.01, 100, "image", 0.5, SLOTS, True)
        steps = (resize, ToFloat())
        spec = ModelSpec("blobs", {}, (100, 100), steps, ("red", "green"), nms, score_threshold, tile=tile)
        uint8, float32, int64 = (element_type("numpy", name) for name in ("uint8", "float32", "int64"))
        outputs = [(float32, (None, SLOTS, 4)), (float32, (None, SLOTS)), (int64, (None, SLOTS)), (int64, (None,))]
        super().__init__(make_signature(spec, IoOptions(), [(uint8, (None, None, None, 3))], outputs), batch_size)

    def _execute(self, batch):
        table, counts = np.zeros((len(batch), SLOTS, 6), np.float32), np.zeros(len(batch), np.int64)
        for index, image in enumerate(batch):
            rows = [
                (x, y, x + width, y + height, image[y : y + height, x : x + width, label].max() / 255, label)
                for label in (0, 1)
                for x, y, width, height, area in cv2.connectedComponentsWithStats(image[..., label] // 64)[2][1:]
                if area >= 16
            ]
            counts[index] = len(rows)
            table[index, : len(rows)] = np.reshape(sorted(rows, key=lambda row: -row[4]), (-1, 6))
        return table[..., :4], table[..., 4], table[..., 5].astype(np.int64), counts


def patches(width, height, *boxes):
    """Each box is (label, x1, y1, x2, y2, brightness)."""
    image = np.zeros((height, width, 3), np.uint8)
    for label, x1, y1, x2, y2, brightness in boxes:
        image[y1:y2, x1:x2, label] = brightness
    return image
