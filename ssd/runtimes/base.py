"""The one interface behind evaluation, prediction and LoadGen, so that what is timed is what is scored."""

import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import cv2
import msgspec
import numpy as np

from ssd.config.runtime import NmsChanges
from ssd.core.detections import Detections, Image
from ssd.core.overlap import survivors_across_classes
from ssd.errors import SsdError
from ssd.preprocess.host import only_stretches, stretch
from ssd.runtimes import forks
from ssd.runtimes.signature import Signature
from ssd.runtimes.tensors import TensorSpec, element_type

_IMAGE = TensorSpec("image", element_type("numpy", "uint8"), (None, None, 3), "HWC")


class Sample(NamedTuple):
    """An image that is ready for the model."""

    pixels: np.ndarray  # in the model's own layout and channel order
    to_source: np.ndarray  # float32 4, the factors from boxes on `pixels` to boxes on the source


class Runtime(ABC):
    """A loaded model. A back end supplies `_execute`; resizing, batching and unpacking are shared."""

    name: str  # torch, openvino or onnxruntime
    device: str
    device_name: str | None = None  # an accelerator's make and model
    precision: str  # the one really in use
    threads: int | None = None  # None where the work is not the CPU's
    streams = 1  # batches that the device works on at once
    workers = 1  # threads that must call `run` to keep the device full
    static = False  # whether each new batch size costs a compilation
    waits_for_threads = False  # whether it would hang in a forked child, which has none of them
    _across_classes = False  # whether NMS across classes is left to the host

    def __init__(self, signature: Signature, batch_size: int) -> None:
        self.spec, self.io = signature.spec, signature.io
        self.input, self.outputs = signature.input, signature.outputs
        self.batch_size = self.input.length("N") or batch_size
        height, width = self.spec.input_size
        size = (self.input.length("H") or height, self.input.length("W") or width)
        # Resizing on the host lets images of mixed sizes share a batch and a static graph.
        self.host_size = size if only_stretches(self.spec) else None
        self._pools: dict[int, ThreadPoolExecutor] = {}
        self._host_spec = msgspec.structs.replace(self.spec, input_size=size)

    @abstractmethod
    def _execute(self, batch: np.ndarray) -> Sequence[np.ndarray]:
        """The outputs, in host memory, once the device has finished. Safe to call from many threads."""

    def _execute_as_stored(self, batch: np.ndarray) -> Sequence[np.ndarray]:
        return self._execute(batch)

    def finish_nms(self, changes: NmsChanges, path: Path) -> None:
        """Do on the host what `changes` ask of an export's NMS, besides the IoU, which its back end has set."""
        own, wanted = self.spec.nms, changes.applied_to(self.spec).nms
        if wanted.max_detections > own.max_detections or own.agnostic > wanted.agnostic:
            limit = f"{own.max_detections} detections at most" + ", across classes" * own.agnostic
            raise SsdError(f"{path} was exported to keep {limit}: export its checkpoint again with these settings")
        self._across_classes = wanted.agnostic and not own.agnostic
        self.spec = changes.applied_to(self.spec)

    def infer(self, batch: np.ndarray) -> dict[str, np.ndarray]:
        """The model exactly as stored: its `image` input in, its outputs by name out."""
        arrays = self._execute_as_stored(self.input.check(batch))
        return {output.name: array for output, array in zip(self.outputs, arrays, strict=True)}

    def detect(self, images: Sequence[Image]) -> list[Detections]:
        """Images of any sizes to detections in source pixels, by the fastest route."""
        return self.run([self.prepare(image) for image in images])

    def prepare(self, image: Image, frame: tuple[int, int] | None = None) -> Sample:
        """The work that MLPerf leaves untimed. Boxes will refer to `frame` (width, height), if given."""
        # OpenCV's BGR frames come as `frame[..., ::-1]`. Copying that costs more than the resize, so it is done after.
        is_bgr = isinstance(image, np.ndarray) and image.ndim == 3 and image.strides[2] < 0
        image = _IMAGE.check(image[..., ::-1] if is_bgr else image)
        width, height = frame or (image.shape[1], image.shape[0])
        if self.host_size:
            image = stretch(image, self._host_spec)
        to_source = np.array([width / image.shape[1], height / image.shape[0]] * 2, np.float32)
        if self.io.bgr != is_bgr:
            image = cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
        if self.io.layout == "NCHW":
            image = image.transpose(2, 0, 1)
        return Sample(np.ascontiguousarray(image), to_source)

    def run(self, samples: Sequence[Sample]) -> list[Detections]:
        """The work that MLPerf times: normalisation, the network, decoding and NMS."""
        if self.io.raw:
            raise SsdError("this model was exported with raw heads and gives no detections: export it with NMS")
        forks.check(self.name)
        batches = list(self._batches(samples))
        apply = self._pool(os.getpid()).map if self.workers > 1 and len(batches) > 1 else map
        return [found for batch in apply(self._run_batch, batches) for found in batch]

    def postprocess_share(self, samples: Sequence[Sample]) -> float | None:
        """The part of `run`'s time that follows the network, on these one by one. None if it cannot be told."""
        return None

    def peak_device_memory_mb(self) -> float | None:
        return None

    def reset_peak_device_memory(self) -> None:  # noqa: B027 (most back ends keep no peak)
        """Forget what earlier models in this process used."""

    @cached_property
    def batch_sizes(self) -> list[int]:
        """The sizes that the model is called with. A batch is padded to the next of them."""
        if self.input.length("N"):
            return [self.batch_size]
        if self.static:
            return [1 << power for power in range((self.batch_size - 1).bit_length())] + [self.batch_size]
        return list(range(1, self.batch_size + 1))

    def _pool(self, process: int) -> ThreadPoolExecutor:
        """A forked child needs its own."""
        if process not in self._pools:
            self._pools[process] = ThreadPoolExecutor(self.workers)
        return self._pools[process]

    def _batches(self, samples: Sequence[Sample]) -> Iterator[list[Sample]]:
        for _, alike in itertools.groupby(samples, key=lambda sample: sample.pixels.shape):
            while batch := list(itertools.islice(alike, self.batch_size)):
                yield batch

    def _run_batch(self, samples: list[Sample]) -> list[Detections]:
        pixels = [sample.pixels for sample in samples]
        size = next(size for size in self.batch_sizes if size >= len(pixels))
        batch = pixels[0][None] if size == 1 else np.stack(pixels + pixels[-1:] * (size - len(pixels)))
        boxes, scores, labels, counts = self._execute(self.input.check(batch))
        found = []
        for row, (sample, count) in enumerate(zip(samples, counts.tolist(), strict=False)):
            own_labels = labels[row, :count].astype(np.int64, copy=False)
            each = Detections(boxes[row, :count] * sample.to_source, scores[row, :count], own_labels)
            if self._across_classes:
                each = each[survivors_across_classes(each.boxes, each.labels, self.spec.nms.iou)]
            found.append(each[: self.spec.nms.max_detections] if len(each) > self.spec.nms.max_detections else each)
        return found
