"""COCO results files, in which images and classes go by the data set's own ids."""

import itertools
import json
import logging
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from ssd.core.ids import Id, IdIndex
from ssd.core.structures import Split
from ssd.errors import SsdError
from ssd.evaluation.table import DetectionTable
from ssd.system.files import replacing

log = logging.getLogger(__name__)

Columns = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # of a DetectionTable

_PIECE_BYTES = 2**16  # decoded at a time: the objects that they become stay in the CPU's cache
_BETWEEN_OBJECTS = re.compile(rb"}\s*,\s*{")
_CHUNK = 10_000  # detections encoded at a time


class _Result(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float]
    score: float


class _Named(msgspec.Struct):
    id: Id
    file_name: str | None = None
    name: Id | None = None


class _DataSet(msgspec.Struct):
    """Detections saved as a COCO data set."""

    annotations: list[_Result]
    images: list[_Named] = []
    categories: list[_Named] = []


def read_detections(path: Path, split: Split) -> DetectionTable:
    images, categories = IdIndex(split.image_ids.tolist()), IdIndex(split.category_ids)
    table = _read(path, split, partial(_tabulate, images=images, categories=categories))
    if (broken := np.flatnonzero(~np.isfinite(table.boxes @ np.ones(4) + table.scores))).size:
        raise SsdError(f"{path}: detection {broken[0]} has a box or score that is not a finite number")
    if strays := np.count_nonzero(table.images < 0):
        raise SsdError(
            f"{path}: {strays} detections are on images that the annotations do not list, "
            f"such as image_id {images.first_unknown()!r}"
        )
    if strays := np.count_nonzero(table.labels < 0):
        # pycocotools drops these too, which is right for a model that knows more classes than the data.
        unknown = (
            f"{path}: {strays} of {len(table)} detections have a category that the annotations "
            f"do not list, such as category_id {categories.first_unknown()!r}"
        )
        if strays == len(table):
            raise SsdError(unknown)
        log.warning("%s. They are left out; check that the file does not number classes its own way", unknown)
        return table[table.labels >= 0]
    return table


def _read(path: Path, split: Split, tabulate: Callable[[list[_Result]], Columns]) -> DetectionTable:
    # Not strict, so that an id written as 1.0 or a score as "0.9" is taken for the number.
    decoder = msgspec.json.Decoder(list[_Result], strict=False)
    try:
        content = path.read_bytes()
        try:
            parts = [tabulate(decoder.decode(piece)) for piece in _pieces(content)]
        except ValueError:  # read whole, the file is either fine or its fault gets the right position
            document = msgspec.convert(json.loads(content), list[_Result] | _DataSet, strict=False)
            parts = [tabulate(_with_ids_of(split, document) if isinstance(document, _DataSet) else document)]
    except OSError as error:
        raise SsdError(f"cannot read detections from {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise SsdError(f"{path} is not a COCO results list (image_id, category_id, bbox, score): {error}") from error
    return DetectionTable(*map(np.concatenate, zip(*parts, strict=True)))


def _with_ids_of(split: Split, document: _DataSet) -> list[_Result]:
    """Such a file may number its images and classes in its own way, so their names decide where they can."""
    names = [path.rpartition("/")[2] for path in split.path_names()]
    image_ids = dict(zip(names, split.image_ids.tolist(), strict=True)) if len(set(names)) == len(names) else {}
    category_ids = dict(zip(split.classes, split.category_ids, strict=True))
    images = {each.id: image_ids.get(re.split(r"[/\\]", each.file_name or "")[-1], each.id) for each in document.images}
    categories = {each.id: category_ids.get(str(each.name), each.id) for each in document.categories}
    for result in document.annotations:
        result.image_id = images.get(result.image_id, result.image_id)
        result.category_id = categories.get(result.category_id, result.category_id)
    return document.annotations


def _pieces(content: bytes) -> Iterator[bytes]:
    """A JSON list of objects as several short lists, which decode in a third of the time and in flat memory.

    A cut that falls inside a string or a nested list leaves a piece that does not parse.
    """
    start, opening = 0, b""
    while cut := _BETWEEN_OBJECTS.search(content, start + _PIECE_BYTES):
        yield opening + content[start : cut.start()] + b"}]"
        start, opening = cut.end(), b"[{"
    yield opening + content[start:]


def _tabulate(results: list[_Result], images: IdIndex, categories: IdIndex) -> Columns:
    numbers = itertools.chain.from_iterable([result.bbox for result in results])
    return (
        np.fromiter([images[result.image_id] for result in results], np.int64, len(results)),
        np.fromiter(numbers, np.float64, 4 * len(results)).reshape(-1, 4),
        np.fromiter([result.score for result in results], np.float64, len(results)),
        np.fromiter([categories[result.category_id] for result in results], np.int64, len(results)),
    )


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
