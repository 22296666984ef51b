"""Telling whether two runs saw the same data."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ssd.core.structures import Split


def fingerprint(split: Split) -> str:
    """A SHA-256 of the classes, image names and labels. It ignores pixels, and where the folder is."""
    digest = hashlib.sha256(json.dumps([split.classes, image_names(split)]).encode())
    for column in (split.sizes, split.offsets, split.boxes, split.labels, split.crowd, split.difficult):
        digest.update(column.tobytes())
    return digest.hexdigest()


def image_names(split: Split) -> list[str]:
    """Each image's file name, with as many folders before it as it takes to make all the names differ."""
    paths = split.path_names()
    distinct, depth = len(set(paths)), 1
    while len(set(_endings(paths, depth))) < distinct:
        depth += 1
    return _endings(paths, depth)


def named_in(split: Split, names: Sequence[str], skip: np.ndarray | None = None) -> np.ndarray:
    """The indices of the images that a list from `image_names` names, without those in the mask `skip`."""
    wanted, found = Counter(names), []
    depth = max((name.count("/") for name in names), default=0) + 1
    for index, ending in enumerate(_endings(split.path_names(), depth)):
        if wanted[ending] and not (skip is not None and skip[index]):
            wanted[ending] -= 1
            found.append(index)
    return np.array(found, np.int64)


def _endings(paths: list[str], depth: int) -> list[str]:
    return ["/".join(path.rsplit("/", depth)[-depth:]) for path in paths]
