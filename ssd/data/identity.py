"""Telling whether two runs saw the same data."""

import hashlib
import json
import os

from ssd.core.structures import Split


def fingerprint(split: Split) -> str:
    """A SHA-256 of the classes, image names and labels. It ignores pixels, and where the folder is."""
    digest = hashlib.sha256(json.dumps([split.classes, image_names(split)]).encode())
    for column in (split.sizes, split.offsets, split.boxes, split.labels, split.crowd, split.difficult):
        digest.update(column.tobytes())
    return digest.hexdigest()


def image_names(split: Split) -> list[str]:
    """Each image's file name, with as many folders before it as it takes to make all the names differ."""
    paths = [os.fsdecode(path) for path in split.paths.tolist()]
    distinct, depth = len(set(paths)), 1
    while len(set(names := ["/".join(path.rsplit("/", depth)[-depth:]) for path in paths])) < distinct:
        depth += 1
    return names
