"""A runtime of known delay and parallelism.

Load can only make it slower, so tests assert upper bounds on its speed and never lower ones.
"""

import threading
import time

import numpy as np

from ssd.config.benchmark import BenchmarkSettings
from ssd.config.compose import compose
from ssd.core.spec import ModelSpec, NmsSettings
from ssd.core.steps import Resize, ToFloat
from ssd.data.dataset import open_dataset
from ssd.data.synthetic import CLASSES, write_scenes
from ssd.runtimes.base import Runtime
from ssd.runtimes.signature import IoOptions, make_signature
from ssd.runtimes.tensors import element_type

SPEC = ModelSpec(
    architecture="fake",
    options={},
    input_size=(32, 48),
    preprocess=(Resize("bilinear", antialias=False), ToFloat()),
    classes=tuple(CLASSES),
    nms=NmsSettings(0.05, 100, "image", 0.5, 10, True),
    trained=True,
)
BOX = np.array([0.25, 0.125, 0.75, 0.5])
UINT8, FLOAT32, INT64 = (element_type("numpy", name) for name in ("uint8", "float32", "int64"))


class FakeRuntime(Runtime):
    """Finds `BOX`, as fractions of each image, with the mean of the first channel as its score."""

    name, device, precision, threads = "fake", "cpu", "fp32", 1

    def __init__(self, delay=0.0, streams=1, batch_size=1, io=IoOptions(), shape=(None, None, None, 3), spec=SPEC):  # noqa: B008
        outputs = [(FLOAT32, (None, 2, 4)), (FLOAT32, (None, 2)), (INT64, (None, 2)), (INT64, (None,))]
        super().__init__(make_signature(spec, io, [(UINT8, shape)], outputs), batch_size)
        self.delay, self.streams, self.workers = delay, streams, 2 * streams
        self.on_call = lambda: None
        self.shapes = []
        self._device = threading.Semaphore(streams)

    def _execute(self, batch):
        with self._device:
            self.shapes.append(batch.shape)
            self.on_call()
            time.sleep(self.delay)
        if self.io.layout == "NCHW":
            batch = batch.transpose(0, 2, 3, 1)
        count, height, width, _ = batch.shape
        boxes, scores = np.zeros((count, 2, 4), np.float32), np.zeros((count, 2), np.float32)
        boxes[:, 0] = np.array([width, height, width, height]) * BOX
        scores[:, 0] = batch[..., 0].mean(axis=(1, 2)) / 255
        return boxes, scores, np.ones((count, 2), np.int64), np.ones(count, np.int64)


def settings(**changes):
    defaults = {"scenarios": ("offline",), "modes": ("performance",), "profile": "quick", "scope": "mlperf"}
    return BenchmarkSettings(**defaults | {"quick_seconds": 0.2, "latency_bound_ms": 600_000} | changes)


def small_split(folder, count=11):
    write_scenes(folder, {"train": 2, "val": count}, size=(96, 64), seed=0)
    data = compose("benchmark", values={"weights": "unused", "data.root": folder}).data
    return open_dataset(data).split("val")
