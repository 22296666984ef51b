"""COCO results files, in which images and classes go by the data set's own ids."""

import codecs
import itertools
import logging
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path

import msgspec
import numpy as np

from ssd.errors import SsdError
from ssd.evaluation.table import DetectionTable
from ssd.files import replacing
from ssd.structures import Split

log = logging.getLogger(__name__)

_CHUNK = 50_000  # detections that exist as Python objects at once while writing


class _Result(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float]
    score: float


def read_detections(path: Path, split: Split) -> DetectionTable:
    try:
        # Not strict, so that an id written as 1.0 or a score as "0.9" is taken for the number.
        content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
        results = msgspec.json.decode(content, type=list[_Result], strict=False)
    except OSError as error:
        raise SsdError(f"cannot read detections from {path}: {error.strerror}") from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise SsdError(
            f"{path} is not a COCO results file (UTF-8; image_id, category_id, bbox, score): {error}"
        ) from error
    numbers = itertools.chain.from_iterable(map(attrgetter("bbox"), results))
    table = DetectionTable(
        images=_positions(results, "image_id", split.image_ids.tolist()),
        boxes=np.fromiter(numbers, np.float64, 4 * len(results)).reshape(-1, 4),
        scores=np.fromiter(map(attrgetter("score"), results), np.float64, len(results)),
        labels=_positions(results, "category_id", split.category_ids),
    )
    if (broken := np.flatnonzero(~np.isfinite(table.boxes.sum(axis=1) + table.scores))).size:
        raise SsdError(f"{path}: detection {broken[0]} has a box or score that is not a finite number")
    if (strays := np.flatnonzero(table.images < 0)).size:
        raise SsdError(
            f"{path}: {strays.size} detections are on images that the annotations do not list, "
            f"such as image_id {results[strays[0]].image_id!r}"
        )
    if (strays := np.flatnonzero(table.labels < 0)).size:
        # pycocotools drops these too, which is right for a model that knows more classes than the data.
        unknown = (
            f"{path}: {strays.size} of {len(table)} detections have a category that the annotations "
            f"do not list, such as category_id {results[strays[0]].category_id!r}"
        )
        if strays.size == len(table):
            raise SsdError(unknown)
        log.warning("%s. They are left out; check that the file does not number classes its own way", unknown)
        return table[table.labels >= 0]
    return table


def _positions(results: list[_Result], field: str, ids: Sequence[int | str]) -> np.ndarray:
    """The place in `ids` of each result's `field`, or -1. 7 and "7" are one id, unless `ids` has both."""
    places: dict[int | str, int] = {}
    for place, own in enumerate(ids):
        places.setdefault(int(own) if isinstance(own, str) and own.isdecimal() else str(own), place)
        places[own] = place
    found = map(places.get, map(attrgetter(field), results), itertools.repeat(-1))
    return np.fromiter(found, np.int64, len(results))


def write_detections(path: Path, table: DetectionTable, split: Split) -> None:
    """A bare list with no format version, because that is what pycocotools reads."""
    category_ids = np.array(split.category_ids, object)
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(b"[")
        for start in range(0, len(table), _CHUNK):
            part = table[start : start + _CHUNK]
            columns = split.image_ids[part.images], category_ids[part.labels], part.boxes, part.scores
            results = list(map(_Result, *(column.tolist() for column in columns)))
            file.write((b",\n" if start else b"") + msgspec.json.encode(results)[1:-1])
        file.write(b"]\n")
