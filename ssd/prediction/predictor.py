"""`ssd.load(path).predict(image)`."""

import io
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, overload

import msgspec
import numpy as np

from ssd.config.predict import PredictOptions
from ssd.core.detections import Detections
from ssd.core.tiling import Window, crop, merge, windows
from ssd.errors import SsdError
from ssd.prediction.pictures import ImageSource, Picture, pictures_in, read_all, read_picture
from ssd.prediction.selection import Selection
from ssd.prediction.sources import find_sources, is_live
from ssd.runtimes import open_runtime
from ssd.runtimes.base import Runtime
from ssd.runtimes.sample import Sample
from ssd.system.files import plain

MinScore = float | Mapping[str, float] | None

_FALLBACK_THRESHOLD = 0.5  # for a model that stores none, such as an imported one


def load(path: str | os.PathLike[str], device: str = "auto", precision: str = "fp32", **options: Any) -> "Predictor":
    """Open a checkpoint or any exported file.

    `precision` is fp32, bf16, fp16, or auto for the fastest that is native to the device. `options` are
    `threads`, `streams`, `batch_size`, `cache_dir`, `throughput=True` to favour lists over single images, and for
    another tool's file, `adapter`.
    """
    if not isinstance(path, str | os.PathLike):
        raise SsdError(f"ssd.load takes the path of a checkpoint or an export, not {type(path).__name__}")
    open_model = partial(open_runtime, Path(path).expanduser(), device=device, precision=precision, **options)
    return Predictor(open_model(), open_model)


class Predictor:
    """A loaded detector. Labels index `classes`, and `min_score` is the threshold used by default."""

    def __init__(self, runtime: Runtime, reopen: Callable[..., Runtime] | None = None) -> None:
        """`reopen(iou=, max_detections=)` loads the model with another NMS."""
        self.runtime = runtime
        self.classes = runtime.spec.classes
        stored = runtime.spec.score_threshold
        self.min_score = _FALLBACK_THRESHOLD if stored is None else stored
        self._reopen = reopen and cache(reopen)

    def __repr__(self) -> str:
        where = f"{self.runtime.name} {self.runtime.precision} on {self.runtime.device}"
        return f"<Predictor: {len(self.classes)} classes, min_score {self.min_score:.2f}, {where}>"

    @overload
    def predict(self, source: ImageSource, min_score: MinScore = ..., **options: Any) -> Detections: ...

    @overload
    def predict(self, source: Iterable[ImageSource], min_score: MinScore = ..., **options: Any) -> list[Detections]: ...

    def predict(self, source: Any, min_score: MinScore = None, **options: Any) -> Detections | list[Detections]:
        """The objects in one image, or in each of a list of them, best first.

        An image is a path, an open binary file, its bytes, a PIL image or a uint8 RGB array (H x W x 3).
        `min_score` is one threshold, or a mapping with one for some classes. The options are:

        - `classes`: the names to keep.
        - `iou`, `max_detections`: in place of those of the model's NMS.
        - `agnostic`: true runs NMS across classes, and false never. By default, where boxes are all but the same.
        - `tile`, `tile_overlap`: also search tiles of this many pixels a side, for small objects in large photos.
        """
        if isinstance(source, bytearray | memoryview):
            source = bytes(source)
        elif isinstance(source, io.IOBase):
            source = source.read()
        is_one = isinstance(source, str | bytes | np.ndarray) or not isinstance(source, Iterable)
        sources = [source] if is_one else source
        if isinstance(sources, Sequence):
            pictures = read_all(sources, self.runtime.spec.bit_depth)
            found = list(self._select(pictures, _checked(min_score, options)))
        else:
            found = list(self.stream(sources, min_score, **options))
        return found[0] if is_one else found

    def stream(self, sources: Any, min_score: MinScore = None, **options: Any) -> Iterator[Detections]:
        """`predict` for a video, a folder, a glob, a camera's number, a stream's URL, or any iterable of images.

        An iterable is read only a batch ahead of the results. A camera or a stream gives its newest frame.
        """
        checked, bit_depth = _checked(min_score, options), self.runtime.spec.bit_depth
        if isinstance(sources, str | os.PathLike | int):
            pictures = pictures_in(find_sources(sources), bit_depth)
            return self._select(pictures, checked, one_by_one=is_live(sources))
        is_one_array = isinstance(sources, np.ndarray) and sources.dtype == np.uint8 and sources.ndim < 4
        if is_one_array or isinstance(sources, bytes) or not isinstance(sources, Iterable):
            raise SsdError("stream takes a video, a folder, a camera, a URL or several images; predict takes one")
        return self._select((read_picture(source, bit_depth, keep=False) for source in sources), checked)

    def selection(self, options: PredictOptions) -> Selection:
        return Selection.of(options, self.classes, self.min_score, self._runtime_for(options).spec.nms.iou)

    def candidates(
        self, pictures: Iterable[Picture], options: PredictOptions, one_by_one: bool = False
    ) -> Iterator[tuple[Picture, Detections]]:
        """Each picture with its detections, down to half their thresholds. Batches fill across pictures and tiles."""
        runtime, selection = self._runtime_for(options), self.selection(options)
        own_tiles = partial(runtime.prepare, overlap=options.tile_overlap)
        prepare = runtime.prepare_whole if options.tile else own_tiles  # a given tile replaces the model's own
        waiting: deque[tuple[Picture, list[Window]]] = deque()

        def samples() -> Iterator[Sample]:
            for picture in pictures:
                views = windows(picture.pixels.shape[1], picture.pixels.shape[0], options.tile, options.tile_overlap)
                waiting.append((picture, views))
                for window in views:
                    yield prepare(crop(picture.pixels, window))

        queue, batch_size = samples(), 1 if one_by_one or runtime.spec.tile else runtime.batch_size * runtime.workers
        found: list[Detections] = []
        for batch in itertools.batched(queue, batch_size):
            found += runtime.run(batch)
            while waiting and len(waiting[0][1]) <= len(found):
                picture, views = waiting.popleft()
                # A faint whole box must not outrank a confident cut one, so tiles are merged at the threshold.
                parts = [selection.confident(each, 0.5 if len(views) == 1 else 1) for each in found[: len(views)]]
                del found[: len(views)]
                origin = {"file": picture.file, "frame": picture.frame, "read_image": picture.read_again}
                yield picture, replace(merge(views, parts, runtime.spec.nms.iou), classes=self.classes, **origin)  # type: ignore[arg-type]

    def _select(
        self, pictures: Iterable[Picture], options: PredictOptions, one_by_one: bool = False
    ) -> Iterator[Detections]:
        selection = self.selection(options)  # before the first result is asked for, so that a mistake shows at once
        return (selection(found) for _, found in self.candidates(pictures, options, one_by_one))

    def _runtime_for(self, options: PredictOptions) -> Runtime:
        own = self.runtime.spec.nms
        iou = None if options.iou == own.iou else options.iou
        limit = options.max_detections if (options.max_detections or 0) > own.max_detections else None
        if iou is None and limit is None:
            return self.runtime
        if self._reopen is None:
            raise SsdError("only a model from ssd.load can change its NMS")
        return self._reopen(iou=iou, max_detections=limit)


def _checked(min_score: MinScore, options: Mapping[str, Any]) -> PredictOptions:
    given = {"min_score": min_score, **options}
    if isinstance(given.get("classes"), str | int):
        given["classes"] = [given["classes"]]
    try:
        return msgspec.convert(plain(given), PredictOptions)
    except (msgspec.ValidationError, TypeError, AttributeError) as error:
        raise SsdError(f"invalid argument to predict: {error}") from error
