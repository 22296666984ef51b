"""From images in any form, and from sources, to pixels that know where they came from."""

import itertools
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image

from ssd.core.detections import Image
from ssd.core.media import VIDEO_SUFFIXES
from ssd.core.structures import Decoding
from ssd.data.images import from_pil, read_image
from ssd.errors import SsdError
from ssd.prediction.sources import Source
from ssd.system.machine import usable_cores
from ssd.system.prefetch import map_ahead, read_ahead

ImageSource = str | os.PathLike[str] | bytes | PIL.Image.Image | np.ndarray
OnUnreadable = Callable[[Source, SsdError], None]

THREADS = min(usable_cores(), 8)  # that decode, and as many that draw and encode
_FRAMES_AHEAD = 4


class Picture(NamedTuple):
    pixels: Image
    read_again: Callable[[], Image] | None = None  # a file is read again, so that results do not hold its pixels
    file: str | None = None
    frame: int | None = None
    source: Source | None = None


def read_picture(given: object, bit_depth: int | None, keep: bool = True) -> Picture:
    """Without `keep`, pixels that are not in a file are let go once they have been used."""
    decoding = Decoding(bit_depth=bit_depth)
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        if path.suffix.lower() in VIDEO_SUFFIXES or path.is_dir():
            raise SsdError(f"{path} is not one image: for a video or a folder, use stream")
        read = partial(read_image, path.absolute(), decoding=decoding)
        return Picture(read_image(path, decoding=decoding), read, str(path))
    if isinstance(given, bytes):
        read = partial(read_image, given, decoding=decoding)
    elif isinstance(given, PIL.Image.Image):
        read = partial(from_pil, given, bit_depth)
    else:
        read = partial(_checked_array, given)
    return Picture(read(), read if keep else None)


def read_all(images: Sequence[object], bit_depth: int | None) -> Iterator[Picture]:
    """Files are decoded on other threads, a little ahead."""
    read = partial(read_picture, bit_depth=bit_depth)
    if len(images) > 1 and isinstance(images[0], str | os.PathLike | bytes):
        return map_ahead(read, images, THREADS, THREADS)
    return map(read, images)


def pictures_in(
    sources: Sequence[Source],
    bit_depth: int | None,
    on_unreadable: OnUnreadable | None = None,
    max_frames: int | None = None,
    reconnect_seconds: float = 30,
) -> Generator[Picture, None, None]:
    """The images, and then each video's frames. Without `on_unreadable`, a file that fails is an error."""

    def try_to_read(source: Source) -> Picture | SsdError:
        try:
            return read_picture(source.location, bit_depth)._replace(source=source)
        except SsdError as error:
            return error

    def report(source: Source, error: SsdError) -> None:
        if on_unreadable is None or source.kind == "live":
            raise error
        on_unreadable(source, error)

    images = [source for source in sources if source.kind == "image"]
    for source, outcome in zip(images, map_ahead(try_to_read, images, 2 * THREADS, THREADS), strict=True):
        if isinstance(outcome, SsdError):
            report(source, outcome)
        else:
            yield outcome
    for source in sources:
        if source.kind != "image":
            try:
                yield from itertools.islice(_frames(source, reconnect_seconds), max_frames)
            except SsdError as error:
                report(source, error)


def _frames(source: Source, reconnect_seconds: float) -> Iterator[Picture]:
    from ssd.prediction.live import newest_frames  # OpenCV is slow to import
    from ssd.prediction.video import file_frames

    if source.kind == "live":
        frames = newest_frames(source, reconnect_seconds)
    else:
        frames = read_ahead(file_frames(source), _FRAMES_AHEAD)
    for number, bgr in frames:
        # A view, since the runtime swaps the channels more cheaply once it has resized them.
        yield Picture(bgr[..., ::-1], partial(_bgr_to_rgb, bgr), source.shown, number, source)


def _bgr_to_rgb(bgr: np.ndarray) -> Image:
    import cv2

    return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)


def _checked_array(given: object) -> Image:
    if not isinstance(given, np.ndarray):
        raise SsdError(f"an image is a path, bytes, a PIL image or a NumPy array, not {type(given).__name__}")
    if given.dtype != np.uint8 or given.ndim != 3 or given.shape[2] != 3 or not given.size:
        hint = "; for a batch, pass list(array)" if given.ndim == 4 else ""
        raise SsdError(f"an image array is uint8 RGB, H x W x 3, not {given.dtype} {given.shape}{hint}")
    return given
