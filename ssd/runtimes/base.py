"""The one interface behind evaluation, prediction and LoadGen, so that what is timed is what is scored."""

import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import cv2
import msgspec
import numpy as np

from ssd.config.runtime import NmsChanges
from ssd.core import tiling
from ssd.core.detections import Detections, Image
from ssd.core.overlap import survivors_across_classes
from ssd.core.spec import TILE_OVERLAP
from ssd.errors import SsdError
from ssd.preprocess.host import only_stretches, stretch
from ssd.runtimes import forks
from ssd.runtimes.adapters import feeding
from ssd.runtimes.layers import Layer
from ssd.runtimes.sample import Sample
from ssd.runtimes.signature import Signature
from ssd.runtimes.tensors import TensorSpec, element_type

_IMAGE = TensorSpec("image", element_type("numpy", "uint8"), (None, None, 3), "HWC")
_FAINT = 0.25  # below this score, a whole box does not outrank one that a tile has cut
_NOTHING = Detections(np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.int64))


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
        self.spec, self.io, self.foreign = signature.spec, signature.io, signature.foreign
        self.input, self.outputs = signature.input, signature.outputs
        self.batch_size = self.input.length("N") or batch_size
        height, width = self.spec.input_size
        size = (self.input.length("H") or height, self.input.length("W") or width)
        # Resizing on the host lets images of mixed sizes share a batch and a static graph.
        resized_on_host = self.foreign.adapter.input.size if self.foreign else only_stretches(self.spec)
        self.host_size = size if resized_on_host else None
        self._pools: dict[int, ThreadPoolExecutor] = {}
        self._host_spec = msgspec.structs.replace(self.spec, input_size=size)

    @abstractmethod
    def _execute(self, batch: np.ndarray) -> Sequence[np.ndarray]:
        """The outputs, in host memory, once the device has finished. Safe to call from many threads."""

    def _execute_as_stored(self, batch: np.ndarray) -> Sequence[np.ndarray]:
        return self._execute(batch)

    @property
    def has_foreign_nms(self) -> bool:
        """Whether this is another tool's file that chooses its own detections, by settings that are unknown."""
        return self.foreign is not None and not (self.foreign.reader and self.foreign.reader.head.needs_nms)

    def finish_nms(self, changes: NmsChanges, path: Path) -> None:
        """Do on the host what `changes` ask of an export's NMS, besides the IoU, which its back end has set."""
        own, wanted = self.spec.nms, changes.applied_to(self.spec).nms
        if self.foreign and not self.has_foreign_nms:  # all of it is the host's
            self.spec = changes.applied_to(self.spec)
            return
        if self.foreign and (changes.iou is not None or wanted.max_detections > own.max_detections):
            raise SsdError(f"{path} chooses its own detections: export it again with these settings, by its own tool")
        if wanted.max_detections > own.max_detections or own.agnostic > wanted.agnostic:
            limit = f"{own.max_detections} detections at most"
            if own.agnostic:
                limit += ", across classes"
            raise SsdError(f"{path} was exported to keep {limit}: export its checkpoint again with these settings")
        self._across_classes = wanted.agnostic and not own.agnostic
        self.spec = changes.applied_to(self.spec)

    def require_class_names(self) -> None:
        """Scoring matches classes by name."""
        if self.foreign and not self.foreign.named:
            raise SsdError(
                "this file names no classes: give adapter.classes=[a,b], a text file, or a list such as coco"
            )

    def infer(self, batch: np.ndarray) -> dict[str, np.ndarray]:
        """The model exactly as stored: its `image` input in, its outputs by name out."""
        arrays = self._execute_as_stored(self.input.check(batch))
        return {output.name: array for output, array in zip(self.outputs, arrays, strict=True)}

    def detect(self, images: Sequence[Image]) -> list[Detections]:
        """Images of any sizes to detections in source pixels, by the fastest route."""
        return self.run([self.prepare(image) for image in images])

    def prepare(self, image: Image, frame: tuple[int, int] | None = None, overlap: float = TILE_OVERLAP) -> Sample:
        """The work that MLPerf leaves untimed. Boxes will refer to `frame` (width, height), if given.

        `overlap` is that of the tiles, for a model that was trained on them.
        """
        tile = self.spec.tile
        if tile is None or max(_IMAGE.check(image).shape[:2]) <= tile:
            return self.prepare_whole(image, frame)
        height, width = image.shape[:2]
        scale = np.tile(np.divide(frame or (width, height), (width, height)), 2)
        views = []
        for window in tiling.windows(width, height, tile, overlap):
            left, top, right, bottom = np.round(window * scale).astype(int).tolist()
            sample = self.prepare_whole(tiling.crop(image, window), (right - left, bottom - top))
            views.append(((left, top, right, bottom), sample))
        return views[0][1]._replace(views=tuple(views))

    def prepare_whole(self, image: Image, frame: tuple[int, int] | None = None) -> Sample:
        """As `prepare`, with no tiles."""
        # OpenCV's BGR frames come as `frame[..., ::-1]`. Copying that costs more than the resize, so it is done after.
        is_bgr = isinstance(image, np.ndarray) and image.ndim == 3 and image.strides[2] < 0
        image = _IMAGE.check(image[..., ::-1] if is_bgr else image)
        width, height = frame or (image.shape[1], image.shape[0])
        if self.foreign:
            rgb = cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if is_bgr else image
            return feeding.prepare(rgb, (width, height), self.foreign.adapter.input, self.input)
        if self.spec.tile:
            image = tiling.smoothed(image, self.spec.tile)
        if self.host_size:
            image = stretch(image, self._host_spec)
        to_source = np.array([width / image.shape[1], height / image.shape[0]] * 2, np.float32)
        if self.io.bgr != is_bgr:
            image = cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
        if self.io.layout == "NCHW":
            image = image.transpose(2, 0, 1)
        return Sample(np.ascontiguousarray(image), to_source)

    def run(self, samples: Sequence[Sample], spread: bool = True) -> list[Detections]:
        """The work that MLPerf times: the network, decoding and NMS. `spread` shares it among the workers."""
        if self.io.raw:
            raise SsdError("this model was exported with raw heads and gives no detections: export it with NMS")
        if self.spec.tile and any(sample.views for sample in samples):
            return [self._run_tiled(sample, spread) for sample in samples]
        forks.check(self.name)
        batches = list(self._batches(samples))
        apply = self._pool(os.getpid()).map if spread and self.workers > 1 and len(batches) > 1 else map
        if self.foreign:  # its outputs may be large, so each is read at once
            return [found for batch in apply(self._run_foreign, batches) for found in batch]
        # The network empties the CPU's caches, so Python's part is quicker in one go, after all the batches.
        outputs = list(apply(self._execute, map(self._stacked, batches)))
        return [found for each in zip(batches, outputs, strict=True) for found in self._unpacked(*each)]

    def profile_layers(self, samples: Sequence[Sample]) -> list[Layer]:
        """Each layer's mean time for a batch, over a batch of each of these. The first only warms up."""
        return self._profile([self._stacked([sample] * self.batch_size) for sample in [samples[0], *samples]])

    def _profile(self, batches: Sequence[np.ndarray]) -> list[Layer]:
        raise SsdError(f"{self.name} cannot time its layers")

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
            yield from map(list, itertools.batched(alike, self.batch_size))

    def _stacked(self, samples: list[Sample]) -> np.ndarray:
        pixels = [sample.pixels for sample in samples]
        size = next(size for size in self.batch_sizes if size >= len(pixels))
        batch = pixels[0][None] if size == 1 else np.stack(pixels + pixels[-1:] * (size - len(pixels)))
        return self.input.check(batch if "N" in self.input.layout else batch[0])

    def _feed(self, batch: np.ndarray) -> dict[str, np.ndarray]:
        """Every input of another tool's model, by name. A mask has the images' count, and their height and width."""
        assert self.foreign is not None
        lengths = dict(zip(self.input.layout, batch.shape, strict=True))
        inputs = {self.input.name: batch}
        for other in self.foreign.other_inputs:
            like_mask = [lengths.get("N", 1), *[1] * (len(other.shape) - 3), lengths["H"], lengths["W"]]
            shape = [length or default for length, default in zip(other.shape, like_mask, strict=False)]
            inputs[other.name] = np.ones(shape, other.dtype)
        return inputs

    def _unpacked(self, samples: list[Sample], outputs: Sequence[np.ndarray]) -> Iterator[Detections]:
        boxes, scores, labels, counts = outputs
        for row, (sample, count) in enumerate(zip(samples, counts.tolist(), strict=False)):
            own_labels = labels[row, :count].astype(np.int64, copy=False)
            yield self._limited(Detections(boxes[row, :count] * sample.to_source, scores[row, :count], own_labels))

    def _run_foreign(self, samples: list[Sample]) -> list[Detections]:
        assert self.foreign is not None
        batch, reader = self._stacked(samples), self.foreign.reader
        outputs = self._execute(batch)
        if reader is None:
            return [_NOTHING] * len(samples)
        size = batch.shape[self.input.layout.index("W")], batch.shape[self.input.layout.index("H")]
        found = (reader.read(outputs, row, sample, size, self.spec.nms) for row, sample in enumerate(samples))
        return list(map(self._limited, found))

    def _run_tiled(self, sample: Sample, spread: bool) -> Detections:
        if not sample.views:
            return self.run([sample], spread)[0]
        windows, parts = zip(*sample.views, strict=True)
        found = self.run(parts, spread)
        scores = np.sort(np.concatenate([each.scores for each in found]))
        least = scores[-self.spec.nms.candidates :].min(initial=1)  # as many as NMS takes from one image
        merged = tiling.merge(windows, [each.above(least) for each in found], self.spec.nms.iou, _FAINT)
        return self._limited(merged)

    def _limited(self, found: Detections) -> Detections:
        nms = self.spec.nms
        if self._across_classes:
            found = found[survivors_across_classes(found.boxes, found.labels, nms.iou)]
        return found[: nms.max_detections] if len(found) > nms.max_detections else found
