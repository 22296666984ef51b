"""From what a reader found to a `Split`, the same way for every layout."""

import math
import os
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ssd.core.structures import Problem, Split
from ssd.data.images import Size, image_size
from ssd.data.tree import stem_of
from ssd.errors import SsdError

MAX_BOXES_PER_IMAGE = 5_000

Readers = dict[str, Callable[[], Split]]  # by split name


@dataclass
class Labelled:
    """An image and its objects, from a layout with a label file per image."""

    path: str
    size: Size
    boxes: list[list[float]] = field(default_factory=list)  # corners in pixels
    names: list[str] = field(default_factory=list)
    difficult: list[bool] = field(default_factory=list)
    crowd: list[bool] = field(default_factory=list)

    def add(self, name: str, box: Sequence[float], difficult: bool = False, crowd: bool = False) -> None:
        self.names.append(name)
        self.boxes.append(list(box))
        self.difficult.append(difficult)
        self.crowd.append(crowd)


def class_name(text: object) -> str:
    """One spelling for names that look the same."""
    return unicodedata.normalize("NFC", str(text).strip())


def size_on_disk(path: str, exif: str) -> Size:
    """An image's size, or (0, 0) if it is unreadable, which the data check goes on to report."""
    try:
        return image_size(Path(path), exif=exif)
    except SsdError:
        return 0, 0


def split_from_images(
    name: str,
    images: Sequence[Labelled],
    categories: dict[str, int | str] | None,
    problems: Sequence[Problem],
    label_files: Iterable[Path | str],
) -> Split:
    """Image ids are the files' stems, or where those repeat, their paths below the folder that they share.

    Without `categories`, the classes are sorted by name, and a name is its own id.
    """
    if categories is None:
        categories = {name: name for name in sorted({name for image in images for name in image.names})}
    paths = [image.path for image in images]
    ids = [stem_of(path) for path in paths]
    if len(set(ids)) < len(ids):
        shared = os.path.commonpath(paths)
        ids = [path[len(shared) + 1 :] for path in paths]
    label_of = {name: label for label, name in enumerate(categories)}
    return split_from_arrays(
        name,
        categories,
        paths,
        ids,
        sizes=[image.size for image in images],
        owners=np.repeat(np.arange(len(images)), [len(image.boxes) for image in images]),
        boxes=np.array([box for image in images for box in image.boxes], dtype=np.float64).reshape(-1, 4),
        labels=np.array([label_of[name] for image in images for name in image.names], dtype=np.int64),
        difficult=np.array([flag for image in images for flag in image.difficult], dtype=bool),
        crowd=np.array([flag for image in images for flag in image.crowd], dtype=bool),
        problems=problems,
        label_files=label_files,
    )


def split_from_arrays(
    name: str,
    categories: dict[str, int | str],
    paths: Sequence[str],
    image_ids: Sequence[int | str],
    *,
    sizes: Sequence[Size],
    owners: np.ndarray,
    boxes: np.ndarray,
    labels: np.ndarray,
    problems: Sequence[Problem],
    label_files: Iterable[Path | str],
    areas: np.ndarray | None = None,
    crowd: np.ndarray | None = None,
    difficult: np.ndarray | None = None,
) -> Split:
    """Images sorted by path, each with its boxes in the order given. `owners` indexes each box's image."""
    counts = np.bincount(owners, minlength=len(paths))
    if counts.max(initial=0) > MAX_BOXES_PER_IMAGE:
        raise SsdError(
            f"{paths[int(counts.argmax())]} has {counts.max():,} boxes, "
            f"over the limit of {MAX_BOXES_PER_IMAGE:,} per image: cut it into tiles"
        )
    with np.errstate(invalid="ignore", over="ignore"):
        box_areas = np.nan_to_num((boxes[:, 2:] - boxes[:, :2]).clip(0).prod(axis=1), posinf=0)
    if areas is not None:
        box_areas = np.where(np.isfinite(areas) & (areas > 0), areas, box_areas)
    encoded = np.array([os.fsencode(path) for path in paths], dtype=bytes)
    order = np.argsort(encoded, kind="stable")
    rows = np.argsort(np.argsort(order)[owners], kind="stable")
    fit_int64 = all(isinstance(key, int) and -(2**63) <= key < 2**63 for key in image_ids)
    return Split(
        name=name,
        classes=tuple(categories),
        category_ids=tuple(categories.values()),
        paths=encoded[order],
        image_ids=np.array(image_ids, dtype=np.int64 if fit_int64 else object)[order],
        sizes=np.array(sizes, dtype=np.int32).reshape(-1, 2)[order],
        offsets=np.concatenate([[0], counts[order].cumsum()]).astype(np.int64),
        boxes=boxes[rows],
        labels=labels[rows],
        areas=box_areas[rows],
        crowd=np.zeros(len(rows), dtype=bool) if crowd is None else crowd[rows],
        difficult=np.zeros(len(rows), dtype=bool) if difficult is None else difficult[rows],
        problems=tuple(problems),
        positions=order,
        label_files=tuple(file if isinstance(file, str) else file.as_posix() for file in label_files),
    )


def stated_size(width: float | None, height: float | None) -> Size | None:
    """The size that an annotation gives, if an image can have it."""
    if width is None or height is None or not (1 <= width < 2**31 and 1 <= height < 2**31):
        return None
    return round(width), round(height)


def enclosing(points: Iterable[Sequence[float]]) -> list[float]:
    """The corners of the box around (x, y) points."""
    xs, ys = zip(*points, strict=True)
    return [min(xs), min(ys), max(xs), max(ys)]


def enclosing_turned(box: Sequence[float], degrees: float, pivot: Sequence[float] | None = None) -> list[float]:
    """The corners of the box around `box` once it is turned clockwise about `pivot`, or else its centre."""
    left, top, right, bottom = box
    if not degrees:
        return list(box)
    x0, y0 = pivot or ((left + right) / 2, (top + bottom) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = [(x - x0, y - y0) for x in (left, right) for y in (top, bottom)]
    return [round(side, 6) for side in enclosing((x0 + x * cos - y * sin, y0 + x * sin + y * cos) for x, y in offsets)]
