"""Making one split of several, with each image and each box in it once."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ssd.core.structures import Problem, Split
from ssd.data.classes import align, with_one_spelling
from ssd.data.identity import image_names


def joined(parts: Sequence[Split], name: str) -> Split:
    """The images of all `parts`, in that order, with classes matched by name. Ids that clash become paths."""
    if len(parts) == 1:
        return replace(parts[0], name=name)
    classes: dict[str, None] = {}
    spelt = []
    for part in parts:
        spelt.append(with_one_spelling(part, list(classes)) if classes else part)
        classes |= dict.fromkeys(spelt[-1].classes)
    parts = [align(part, list(classes)) for part in spelt]

    def column(key: str) -> np.ndarray:
        return np.concatenate([getattr(part, key) for part in parts])

    counts = np.concatenate([np.diff(part.offsets) for part in parts])
    whole = replace(
        parts[0],
        name=name,
        offsets=np.concatenate([[0], counts.cumsum()]).astype(np.int64),
        problems=tuple(dict.fromkeys(problem for part in parts for problem in part.problems)),
        label_files=tuple(file for part in parts for file in part.label_files),
        positions=None,
        **{
            key: column(key)
            for key in ("paths", "image_ids", "sizes", "boxes", "labels", "areas", "crowd", "difficult")
        },  # type: ignore[arg-type]
    )
    if len(set(map(str, whole.image_ids.tolist()))) < len(whole):
        return replace(whole, image_ids=np.array(image_names(whole), object))
    return whole


def each_image_once(split: Split) -> Split:
    """A file that the annotations list several times becomes one image, with the boxes of all its entries."""
    _, first, owner = np.unique(split.paths, return_index=True, return_inverse=True)
    if len(first) == len(split):
        return split
    owners = first[owner][split.box_images()]
    offsets = np.concatenate([[0], np.bincount(owners, minlength=len(split)).cumsum()])
    merged = split.with_rows(np.argsort(owners, kind="stable"), offsets).subset(np.sort(first))
    repeated = [split.path(index).as_posix() for index in first[np.bincount(owner) > 1]]
    notices = [Problem("repeated_image", path, "it is listed more than once, and counts once") for path in repeated]
    return replace(merged, problems=(*split.problems, *notices))


def each_box_once(split: Split) -> Split:
    """A repeat of a box could never be found, since one detection matches one box."""
    owners = split.box_images()
    order = np.lexsort((split.boxes.sum(axis=1), owners))  # which brings equal boxes close, and costs two keys
    close = (np.diff(owners[order]) == 0) & (np.diff(split.boxes.sum(axis=1)[order]) == 0)
    suspects = np.unique(np.concatenate([order[:-1][close], order[1:][close]]))
    rows = np.column_stack([owners[suspects], split.labels[suspects], split.crowd[suspects], split.boxes[suspects]])
    repeats = np.delete(suspects, np.unique(rows, axis=0, return_index=True)[1])
    if not len(repeats):
        return split
    keep = np.ones(len(owners), bool)
    keep[repeats] = False
    images, counts = np.unique(owners[repeats], return_counts=True)
    notices = [
        Problem("repeated_box", split.path(image).as_posix(), f"{count} dropped: each is the same as another box")
        for image, count in zip(images, counts, strict=True)
    ]
    return replace(split.keep_boxes(keep), problems=(*split.problems, *notices))
