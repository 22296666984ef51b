"""Detecting in image and video files, and drawing the results, in flat memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import PIL.Image
from msgspec import Struct

from ssd.core.drawing import draw_boxes
from ssd.core.structures import Detections, Image
from ssd.data.images import read_image
from ssd.errors import SsdError
from ssd.prediction.sources import Source
from ssd.system.machine import usable_cores
from ssd.system.prefetch import map_ahead
from ssd.system.progress import progress

Key = TypeVar("Key")
Detect = Callable[[Iterable[Image]], Iterator[Detections]]

_THREADS = min(usable_cores(), 8)  # that decode, and as many that draw and encode


class Found(Struct):
    box: list[float]  # corners, in the pixels of the upright image
    score: float
    label: int
    name: str


class Prediction(Struct, omit_defaults=True):
    """One image, or one frame of a video."""

    file: str
    width: int
    height: int
    detections: list[Found]
    frame: int | None = None


class Unreadable(Struct):
    file: str
    reason: str


class FilePredictor:
    """Yields a `Prediction` for each image and frame. `on_unreadable` hears of each file that fails."""

    def __init__(
        self,
        detect: Detect,
        classes: Sequence[str],
        drawn_dir: Path | None,
        on_unreadable: Callable[[Unreadable], None],
    ) -> None:
        self._detect, self._classes, self._drawn_dir = detect, classes, drawn_dir
        self._on_unreadable = on_unreadable

    def __call__(self, sources: Sequence[Source]) -> Iterator[Prediction]:
        if images := [source for source in sources if not source.is_video]:
            yield from map_ahead(self._finish_image, self._paired(self._decode(images)), _THREADS, _THREADS)
        for source in sources:
            if source.is_video:
                yield from self._video(source)

    def _decode(self, sources: Sequence[Source]) -> Iterator[tuple[Source, Image]]:
        decoded = progress(map_ahead(_try_to_read, sources, _THREADS, _THREADS), "predicting", len(sources))
        for source, outcome in zip(sources, decoded, strict=True):
            if isinstance(outcome, SsdError):
                self._on_unreadable(Unreadable(as_text(source.path), as_text(str(outcome))))
            else:
                yield source, outcome

    def _finish_image(self, item: tuple[Source, Image, Detections]) -> Prediction:
        source, image, found = item
        if self._drawn_dir:
            path = _with_added_suffix(self._drawn_dir / source.name, ".jpg")
            path.parent.mkdir(parents=True, exist_ok=True)
            self._draw(image, found).save(path, quality=90)
        return self._describe(source, image, found)

    def _video(self, source: Source) -> Iterator[Prediction]:
        from ssd.prediction.video import VideoReader, video_writer  # OpenCV is slow to import

        video = VideoReader(source.path)
        frames = progress(video, source.path.name, video.frame_count or None, "frame")
        with video_writer(_with_added_suffix((self._drawn_dir or Path()) / source.name, ".mp4"), video.fps) as append:
            for number, frame, found in self._paired(enumerate(frames)):
                if self._drawn_dir:
                    append(np.asarray(self._draw(frame, found)))
                yield self._describe(source, frame, found, number)
        if video.problem:
            self._on_unreadable(Unreadable(as_text(source.path), as_text(video.problem)))

    def _paired(self, items: Iterable[tuple[Key, Image]]) -> Iterator[tuple[Key, Image, Detections]]:
        # Not itertools.tee, which frees what it has passed in blocks of dozens of images.
        in_flight: deque[tuple[Key, Image]] = deque()

        def images() -> Iterator[Image]:
            for item in items:
                in_flight.append(item)
                yield item[1]

        for found in self._detect(images()):
            yield *in_flight.popleft(), found

    def _draw(self, image: Image, found: Detections) -> PIL.Image.Image:
        return draw_boxes(image, found.boxes, found.labels, self._classes, found.scores)

    def _describe(self, source: Source, image: Image, found: Detections, frame: int | None = None) -> Prediction:
        columns = found.boxes.astype(float).round(2), found.scores.astype(float).round(5), found.labels
        rows = zip(*(column.tolist() for column in columns), strict=True)
        detections = [Found(box, score, label, self._classes[label]) for box, score, label in rows]
        return Prediction(as_text(source.path), image.shape[1], image.shape[0], detections, frame)


def as_text(name: Path | str) -> str:
    """JSON cannot hold the bytes of a file name that are not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _try_to_read(source: Source) -> Image | SsdError:
    try:
        return read_image(source.path)
    except SsdError as error:
        return error


def _with_added_suffix(path: Path, suffix: str) -> Path:
    """Added and not swapped, so that a.png and a.jpg do not meet."""
    return path if path.suffix.lower() == suffix else path.with_name(path.name + suffix)
