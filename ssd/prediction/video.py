"""Video files, one frame at a time, through OpenCV's FFmpeg."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ssd.core.detections import Image
from ssd.errors import SsdError
from ssd.prediction.sources import Source

os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # quiet: a bad file is reported in one line of ours
_OPENCV_LOGGING: Any = getattr(cv2.utils, "logging", cv2)  # OpenCV 4.12 has these at its top level
_OPENCV_LOGGING.setLogLevel(0)

Frame = tuple[int, np.ndarray]  # its number, and its BGR pixels

_MIN_SHARE_READ = 0.9  # of the frame count in the header
_ESTIMATED_COUNTS = (".asf", ".wmv", ".flv", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".vob")  # these have no count
_MAX_FPS = 1000  # a container with no rate gives its clock's


def file_frames(source: Source) -> Iterator[Frame]:
    """A file that does not play to its end is an error, raised after the frames that it has."""
    path = Path(source.location)
    capture = cv2.VideoCapture(_for_opencv(path), cv2.CAP_FFMPEG)
    stated = 0 if path.suffix.lower() in _ESTIMATED_COUNTS else int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
    note_rate(source, capture)
    count = 0
    try:
        for count, frame in enumerate(frames_of(capture), start=1):
            yield count - 1, frame
    finally:
        capture.release()
    if count == 0:
        raise SsdError(f"cannot read {source.shown} as a video")
    if count < _MIN_SHARE_READ * stated:
        raise SsdError(f"{source.shown} ends after {count} of its {stated} frames")


def frames_of(capture: cv2.VideoCapture) -> Iterator[np.ndarray]:
    while (frame := capture.read()[1]) is not None:
        yield frame


def note_rate(source: Source, capture: cv2.VideoCapture) -> None:
    if 0 < (fps := capture.get(cv2.CAP_PROP_FPS)) < _MAX_FPS:
        source.fps = fps


class VideoWriter:
    """An MPEG-4 file that gets its name only once it is closed and has been seen to play."""

    def __init__(self, path: Path, fps: float, size: tuple[int, int]) -> None:
        """`size` is (width, height)."""
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path, self._size, self._count = path, size, 0
        self._scratch = path.with_name(f".partial-{path.name}")
        self._writer = cv2.VideoWriter(
            _for_opencv(self._scratch), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"mp4v"), fps, size
        )
        if not self._writer.isOpened():
            raise self._failure()

    def append(self, frame: Image) -> None:
        if frame.shape[1::-1] != self._size:  # a stream may come back at another size
            frame = cv2.resize(frame, self._size)
        self._writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
        self._count += 1

    def close(self) -> None:
        """OpenCV reports no failed write, so the file is read back. Its index is written last."""
        self._writer.release()
        written = cv2.VideoCapture(_for_opencv(self._scratch), cv2.CAP_FFMPEG)
        plays = written.get(cv2.CAP_PROP_FRAME_COUNT) == self._count and written.grab()
        written.release()
        if not plays:
            raise self._failure()
        self._scratch.replace(self._path)

    def _failure(self) -> SsdError:
        self._scratch.unlink(missing_ok=True)
        return SsdError(f"cannot write the video {self._path}: is the disk full? draw=false gives the detections alone")


def _for_opencv(path: Path) -> Any:
    """Absolute, so that FFmpeg takes no name for a protocol; bytes, since a name need not be UTF-8."""
    return os.fsencode(path.absolute())
