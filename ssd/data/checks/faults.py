"""Finding bad boxes, unreadable images and images that are in two splits."""

import hashlib
import os
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from ssd.core.structures import Problem, Split
from ssd.data.images import image_size, load_image
from ssd.errors import SsdError
from ssd.system.files import sha256
from ssd.system.prefetch import map_ahead
from ssd.system.progress import progress

_ROUNDING = 0.05  # pixels that a box may stick out by, from six-digit fractions of a large image
_SAMPLE_BYTES = 4096


def box_problems(split: Split) -> list[Problem]:
    """The boxes that `Split.with_clean_boxes` drops or clips: one problem per image and kind."""
    owners, boxes = split.box_images(), split.boxes
    frames = np.tile(split.sizes[owners], 2)
    clipped = boxes.clip(0, frames)
    faults = {  # a box has the first of these that applies
        ("non_finite_box", "dropped"): ~np.isfinite(boxes).all(axis=1),
        ("reversed_box", "dropped"): (boxes[:, 2:] < boxes[:, :2]).any(axis=1),
        ("empty_box", "dropped"): (boxes[:, 2:] == boxes[:, :2]).any(axis=1),
        ("box_outside_image", "dropped"): (clipped[:, 2:] <= clipped[:, :2]).any(axis=1),
        ("box_over_edge", "clipped"): ((boxes < -_ROUNDING) | (boxes > frames + _ROUNDING)).any(axis=1),
    }
    problems = []
    unexplained = frames.all(axis=1)  # an image with no size is unreadable, and reported as that
    for (kind, outcome), applies in faults.items():
        rows = np.flatnonzero(applies & unexplained)
        unexplained &= ~applies
        for image, first, count in zip(*np.unique(owners[rows], return_index=True, return_counts=True), strict=True):
            corners = ", ".join(f"{value:g}" for value in boxes[rows[first]])
            example = f"{split.classes[split.labels[rows[first]]]} at ({corners})"
            detail = f"{count} {outcome} for training: {example}{', ...' if count > 1 else ''}"
            problems.append(Problem(kind, str(split.path(image)), detail))
    return problems


def image_problems(split: Split, indices: Iterable[int]) -> list[Problem]:
    """Decode these images, leaving out those that the reader has reported missing."""
    missing = {problem.file for problem in split.problems if problem.kind == "missing_image"}
    present = [index for index in indices if os.fsdecode(split.paths[index]) not in missing]
    found = map_ahead(partial(_image_problem, split), present, ahead=64, threads=min(8, os.cpu_count() or 1))
    return list(filter(None, progress(found, f"checking {split.name} images", len(present))))


def _image_problem(split: Split, index: int) -> Problem | None:
    path = split.path(index)
    width, height = split.sizes[index].tolist()
    try:
        load_image(split, index, min_size=(1, 1))  # a JPEG's smallest scale still reads all its data
        actual = image_size(path, (width, height))
    except SsdError as error:
        return Problem("unreadable_image", str(path), str(error).removeprefix(f"cannot read image {path}: "))
    if actual == (width, height):
        return None
    detail = f"annotated as {width}x{height} but is {actual[0]}x{actual[1]}; its boxes are stretched to fit"
    return Problem("size_mismatch", str(path), detail)


def duplicates(train: Split, other: Split) -> list[Problem]:
    """Images of `other` with the same bytes as a training image. Few files are opened, and fewer read."""
    ours, theirs = ([os.fsdecode(path) for path in split.paths.tolist()] for split in (train, other))
    for describe in (os.path.getsize, _middle_bytes, _digest):  # each leaves fewer for the next
        our_keys, their_keys = _keys(describe, ours), _keys(describe, theirs)
        shared = set(our_keys.values()) & set(their_keys.values())
        ours, theirs = ([path for path in keys if keys[path] in shared] for keys in (our_keys, their_keys))
    twins = {our_keys[path]: path for path in ours}
    return [Problem("duplicate_image", path, f"also in train, as {twins[their_keys[path]]}") for path in theirs]


def _keys(describe: Callable[[str], Hashable], paths: list[str]) -> dict[str, Hashable]:
    keys = {}
    for path in paths:
        with suppress(OSError, ValueError):  # missing and empty files have problems of their own
            if key := describe(path):
                keys[path] = key
    return keys


def _middle_bytes(path: str) -> bytes:
    """A digest of a sample from past the header, which one camera's files share."""
    with Path(path).open("rb") as file:
        file.seek(file.seek(0, os.SEEK_END) // 2)
        return hashlib.sha256(file.read(_SAMPLE_BYTES)).digest()


def _digest(path: str) -> str:
    return sha256(Path(path))
