"""A camera or a stream: always its newest frame, and a new connection when it goes."""

import logging
import threading
import time
from collections.abc import Iterator

import cv2

from ssd.errors import SsdError
from ssd.prediction.sources import Source
from ssd.prediction.video import Frame, frames_of, note_rate

log = logging.getLogger(__name__)

_TIMEOUT_MS = 5000  # of opening, and of waiting for a frame
_FIRST_WAIT, _LONGEST_WAIT = 0.1, 2.0  # seconds between attempts


def newest_frames(source: Source, reconnect_seconds: float) -> Iterator[Frame]:
    """Frames are numbered as they arrive, so a gap shows those that were dropped for a reader that fell behind."""
    capture = _open(source)
    if not capture.isOpened():
        raise SsdError(f"cannot open {'camera ' * source.location.isdecimal()}{source.shown}")
    note_rate(source, capture)
    if capture.get(cv2.CAP_PROP_FRAME_COUNT) > 1 and source.location.lower().startswith("http"):
        yield from enumerate(frames_of(capture))  # a file on a web server, which waits for its reader
        return
    receiver = _Receiver(source, capture, reconnect_seconds)
    receiver.start()
    try:
        while frame := receiver.take():
            yield frame
    finally:
        receiver.stop()
    raise SsdError(
        f"{source.shown} stopped after {receiver.count} frames, and was not back within {reconnect_seconds:g} s"
    )


class _Receiver(threading.Thread):
    """Reads without pause, since FFmpeg would otherwise queue the frames that nobody has taken."""

    def __init__(self, source: Source, capture: cv2.VideoCapture, reconnect_seconds: float) -> None:
        super().__init__(daemon=True)
        self.count = 0
        self._source, self._capture, self._reconnect_seconds = source, capture, reconnect_seconds
        self._newest: Frame | None = None
        self._changed, self._ended = threading.Condition(), threading.Event()

    def take(self) -> Frame | None:
        """Wait for a frame that has not been taken. None once the source has gone for good."""
        with self._changed:
            self._changed.wait_for(lambda: self._newest or self._ended.is_set())
            frame, self._newest = self._newest, None
            return frame

    def stop(self) -> None:
        self._ended.set()
        self.join()

    def run(self) -> None:
        try:
            last_frame_at, wait = time.monotonic(), _FIRST_WAIT
            while not self._ended.is_set():
                if self._receive():
                    last_frame_at, wait = time.monotonic(), _FIRST_WAIT
                    if not self._ended.is_set():
                        log.warning("%s has stopped; connecting again", self._source.shown)
                if time.monotonic() - last_frame_at >= self._reconnect_seconds or self._ended.wait(wait):
                    break
                self._capture, wait = _open(self._source), min(2 * wait, _LONGEST_WAIT)
        finally:
            with self._changed:
                self._ended.set()
                self._changed.notify()

    def _receive(self) -> bool:
        """Read until the connection ends. Returns whether it gave any frame."""
        before = self.count
        for frame in frames_of(self._capture):
            with self._changed:
                self._newest = self.count, frame
                self.count += 1
                self._changed.notify()
            if self._ended.is_set():
                break
        self._capture.release()
        return self.count > before


def _open(source: Source) -> cv2.VideoCapture:
    if source.location.isdecimal():
        return cv2.VideoCapture(int(source.location))
    timeouts = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, _TIMEOUT_MS, cv2.CAP_PROP_READ_TIMEOUT_MSEC, _TIMEOUT_MS]
    return cv2.VideoCapture(source.location, cv2.CAP_FFMPEG, timeouts)
