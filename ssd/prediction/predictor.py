"""`ssd.load(path).predict(image)`."""

import itertools
import os
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, overload

import msgspec
import numpy as np
import PIL.Image

from ssd.config.predict import PredictOptions
from ssd.core.structures import Detections, Image
from ssd.data.images import from_pil, read_image
from ssd.errors import SsdError
from ssd.prediction.tiling import Window, merge, windows
from ssd.runtimes import open_runtime
from ssd.runtimes.base import Runtime, Sample

ImageSource = str | os.PathLike[str] | bytes | PIL.Image.Image | np.ndarray

_FALLBACK_THRESHOLD = 0.5  # for a model that stores none, such as an imported one


def load(path: str | os.PathLike[str], device: str = "auto", precision: str = "fp32", **options: Any) -> "Predictor":
    """Open a checkpoint or any exported file.

    `precision` is fp32, bf16, fp16, or auto for the fastest that is native to the device. `options` are
    `threads`, `streams`, `batch_size`, `cache_dir`, and `throughput=True` to favour lists over single images.
    """
    return Predictor(open_runtime(Path(path).expanduser(), device=device, precision=precision, **options))


class Predictor:
    """A loaded detector. Labels index `classes`, and `min_score` is the threshold used by default."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.classes = runtime.spec.classes
        stored = runtime.spec.score_threshold
        self.min_score = _FALLBACK_THRESHOLD if stored is None else stored

    def __repr__(self) -> str:
        where = f"{self.runtime.name} {self.runtime.precision} on {self.runtime.device}"
        return f"<Predictor: {len(self.classes)} classes, min_score {self.min_score:.2f}, {where}>"

    @overload
    def predict(  # type: ignore[overload-overlap]  # a path and an array are iterable too
        self,
        source: ImageSource,
        min_score: float | None = ...,
        *,
        tile: int | None = ...,
        tile_overlap: float = ...,
    ) -> Detections: ...

    @overload
    def predict(
        self,
        source: Iterable[ImageSource],
        min_score: float | None = ...,
        *,
        tile: int | None = ...,
        tile_overlap: float = ...,
    ) -> list[Detections]: ...

    def predict(
        self,
        source: Any,
        min_score: float | None = None,
        *,
        tile: int | None = None,
        tile_overlap: float = 0.2,
    ) -> Detections | list[Detections]:
        """The objects in one image, or in each of a list of them, best first.

        An image is a path, an encoded file's bytes, a PIL image or a uint8 RGB array (H x W x 3).
        `tile` also searches tiles of that many pixels a side, for small objects in large photos.
        """
        single = isinstance(source, str | bytes | np.ndarray) or not isinstance(source, Iterable)
        found = list(self.stream([source] if single else source, min_score, tile=tile, tile_overlap=tile_overlap))
        return found[0] if single else found

    def stream(
        self,
        sources: Iterable[ImageSource],
        min_score: float | None = None,
        *,
        tile: int | None = None,
        tile_overlap: float = 0.2,
    ) -> Iterator[Detections]:
        """`predict` for an iterable of any length. It is read only a batch ahead of the results."""
        threshold = self.min_score if min_score is None else float(min_score)
        try:
            given = {"min_score": threshold, "tile": tile, "tile_overlap": tile_overlap}
            options = msgspec.convert(given, PredictOptions)
        except msgspec.ValidationError as error:
            raise SsdError(f"invalid argument to predict: {error}") from error
        return self._detect(map(_to_image, sources), options)

    def _detect(self, images: Iterable[Image], options: PredictOptions) -> Iterator[Detections]:
        """Batches fill across images and their tiles alike, and hold only resized pixels."""
        waiting: deque[list[Window]] = deque()

        def samples() -> Iterator[Sample]:
            for image in images:
                views = windows(image.shape[1], image.shape[0], options.tile, options.tile_overlap)
                waiting.append(views)
                for left, top, right, bottom in views:
                    yield self.runtime.prepare(image[top:bottom, left:right])

        queue = samples()
        found: list[Detections] = []
        while batch := list(itertools.islice(queue, self.runtime.batch_size * self.runtime.workers)):
            found += [each.above(options.min_score) for each in self.runtime.run(batch)]
            while waiting and len(waiting[0]) <= len(found):
                views = waiting.popleft()
                yield merge(views, found[: len(views)], self.runtime.spec.nms.iou)
                del found[: len(views)]


def _to_image(source: object) -> Image:
    if isinstance(source, str | os.PathLike):
        return read_image(Path(source).expanduser())
    if isinstance(source, bytes):
        return read_image(source)
    if isinstance(source, PIL.Image.Image):
        return from_pil(source)
    if not isinstance(source, np.ndarray):
        raise SsdError(f"an image is a path, bytes, a PIL image or a NumPy array, not {type(source).__name__}")
    if source.dtype != np.uint8 or source.ndim != 3 or source.shape[2] != 3 or not source.size:
        hint = "; for a batch, pass list(array)" if source.ndim == 4 else ""
        raise SsdError(f"an image array is uint8 RGB, H x W x 3, not {source.dtype} {source.shape}{hint}")
    return source
