"""`predictions.json`, written as the detections are made, so that memory stays flat."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from ssd.errors import SsdError
from ssd.prediction.drawn import Result
from ssd.prediction.sources import as_text
from ssd.system.files import FORMAT_VERSION, replacing


class Unreadable(msgspec.Struct):
    file: str
    reason: str


class PredictResult(msgspec.Struct):
    """Totals. The detections themselves are in `file`."""

    file: Path
    images: int = 0  # video frames included
    detections: Counter[str] = msgspec.field(default_factory=Counter)
    unreadable: list[Unreadable] = []


def write_predictions(header: dict[str, Any], results: Iterable[Result], totals: PredictResult) -> None:
    """One image a line. A run that is stopped part-way still leaves valid JSON, marked as incomplete."""
    encode = msgspec.json.encode
    stopped: BaseException | None = None
    with replacing(totals.file) as scratch, scratch.open("wb") as file:
        file.write(encode({"format_version": FORMAT_VERSION, **header})[:-1] + b',"images":[')
        try:
            for picture, found in results:
                height, width = picture.pixels.shape[:2]
                line = {
                    "file": as_text(picture.file or ""),
                    "width": width,
                    "height": height,
                    "detections": found.records(),
                }
                if picture.frame is not None:
                    line["frame"] = picture.frame
                file.write((b",\n" if totals.images else b"\n") + encode(line))
                totals.images += 1
                totals.detections.update(found.names.tolist())
        except (KeyboardInterrupt, SsdError, OSError) as error:
            stopped = error
        file.write(b"\n]," + encode({"unreadable": totals.unreadable, "complete": not stopped})[1:] + b"\n")
    if stopped:
        raise stopped
