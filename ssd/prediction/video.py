"""Video files, one frame at a time, through OpenCV's FFmpeg."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2

from ssd.core.structures import Image
from ssd.errors import SsdError

os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # quiet: a bad file is reported in one line of ours
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)

_FALLBACK_FPS = 25.0
_MIN_SHARE_READ = 0.9  # of the frame count in the header, which some containers only estimate


class VideoReader:
    """Iterates over RGB frames. After that, `problem` says why, if the file did not play to its end."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.problem: str | None = None
        self._capture = cv2.VideoCapture(_for_opencv(path), cv2.CAP_FFMPEG)
        self.fps = max(0, self._capture.get(cv2.CAP_PROP_FPS)) or _FALLBACK_FPS
        self.frame_count = max(0, int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)))

    def __iter__(self) -> Iterator[Image]:
        count = 0
        while (frame := self._capture.read()[1]) is not None:
            count += 1
            yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
        self._capture.release()
        if count == 0:
            self.problem = f"cannot read {self.path} as a video"
        elif count < _MIN_SHARE_READ * self.frame_count:
            self.problem = f"{self.path} ends after {count} of its {self.frame_count} frames"


@contextmanager
def video_writer(path: Path, fps: float) -> Iterator[Callable[[Image], None]]:
    """Yield a function that appends an RGB frame to an MPEG-4 file, which the first frame creates."""
    writer = cv2.VideoWriter()

    def append(frame: Image) -> None:
        if not writer.isOpened():
            path.parent.mkdir(parents=True, exist_ok=True)
            codec, size = cv2.VideoWriter.fourcc(*"mp4v"), (frame.shape[1], frame.shape[0])
            if not writer.open(_for_opencv(path), cv2.CAP_FFMPEG, codec, fps, size):
                raise SsdError(f"cannot write the video {path}; draw=false gives the detections alone")
        writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))

    try:
        yield append
    finally:
        writer.release()


def _for_opencv(path: Path) -> Any:
    """Absolute, so that FFmpeg takes no name for a protocol; bytes, since a name need not be UTF-8."""
    return os.fsencode(path.absolute())
