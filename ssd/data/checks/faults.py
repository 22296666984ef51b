"""Finding bad boxes, and images that are unreadable or may not be read as they were meant."""

import os
from collections.abc import Iterable
from functools import partial

import numpy as np

from ssd.core.structures import Problem, Split
from ssd.data.images import image_size, load_image
from ssd.data.likeness import Album
from ssd.errors import SsdError
from ssd.system.prefetch import map_ahead
from ssd.system.progress import progress

_ROUNDING = 0.05  # pixels that a box may stick out by, from six-digit fractions of a large image
_SIZE_CANNOT_TELL = (2, 3, 4)  # EXIF orientations that keep the width and height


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
        actual = image_size(path, (width, height), split.decoding.exif)
    except SsdError as error:
        return Problem("unreadable_image", str(path), str(error).removeprefix(f"cannot read image {path}: "))
    if actual == (width, height):
        return None
    detail = f"annotated as {width}x{height} but is {actual[0]}x{actual[1]}; its boxes are stretched to fit"
    return Problem("size_mismatch", str(path), detail)


def decoding_problems(album: Album, has_sizes: bool) -> list[Problem]:
    """Images of several pages, and those whose EXIF turn the annotations cannot confirm. YOLO's have no sizes."""
    split, looks = album.split, album.looks
    problems = [
        Problem(
            "multi_page_image", str(split.path(index)), f"only the first of its {looks['pages'][index]} pages is used"
        )
        for index in np.flatnonzero(looks["pages"] > 1).tolist()
    ]
    turned = (looks["orientation"] > 1) & (looks["orientation"] <= 8)
    is_square = split.sizes[:, 0] == split.sizes[:, 1]
    doubtful = turned & (np.isin(looks["orientation"], _SIZE_CANNOT_TELL) | is_square | (not has_sizes))
    advice = "its boxes are taken to be on the upright picture; data.exif=upright or stored settles it"
    for index in np.flatnonzero(doubtful & (split.decoding.exif == "auto")).tolist():
        detail = f"it has EXIF orientation {looks['orientation'][index]}, and {advice}"
        problems.append(Problem("exif_orientation", str(split.path(index)), detail))
    return problems
