"""Images with no labels, and images with only some of theirs."""

import logging
from pathlib import Path

import numpy as np

from ssd.core.media import IMAGE_SUFFIXES
from ssd.core.structures import Split
from ssd.data.joining import joined
from ssd.data.layouts.recognition import Source
from ssd.data.layouts.records import Labelled, size_on_disk, split_from_images
from ssd.data.tree import fold, stem_of
from ssd.errors import SsdError

log = logging.getLogger(__name__)


def with_unlabelled_as_background(split: Split, source: Source, exif: str) -> Split:
    """Add the images beside the split's own that no annotation mentions. In a shared folder they go to train."""
    splits = {name: read() for name, read in source.readers.items()}
    mentioned = {path for each in splits.values() for path in each.path_names()}
    mentioned |= {problem.file for each in splits.values() for problem in each.problems}
    # An image whose label file could not be read is not known to be empty.
    labelled = {fold(file.stem) for file in source.tree.files(source.tree.root, (".xml", ".json", ".txt"))}
    owners: dict[str, Split] = {}
    for each in splits.values():
        for path in each.path_names():
            owners.setdefault(path.rpartition("/")[0], each)
    paths = [
        path
        for folder, owner in owners.items()
        if owner is split
        for name in source.tree.names(Path(folder), IMAGE_SUFFIXES)
        if (path := f"{folder}/{name}") not in mentioned and fold(stem_of(name)) not in labelled
    ]
    records = [Labelled(path, size_on_disk(path, exif)) for path in paths]
    return joined([split, split_from_images(split.name, records, None, (), ())], split.name) if paths else split


def without_partly_labelled(split: Split) -> Split:
    """Leave out each image with an object that could not be read, which training would take for background."""
    faults = {problem.file: problem.detail for problem in split.problems if problem.kind == "bad_record"}
    partly = np.array([path in faults for path in split.path_names()]) if faults else np.zeros(len(split), bool)
    if partly.sum() > len(split) / 2:
        first = split.path(int(partly.argmax())).as_posix()
        raise SsdError(
            f"{partly.sum():,} of {len(split):,} training images have an object that cannot be read, first {first}: "
            f"{faults[first]}. Mend the labels, or data.as_given=true trains on those objects as background"
        )
    if partly.any():
        log.info("%d images with a bad record are left out of training; data.as_given=true keeps them", partly.sum())
    return split.subset(np.flatnonzero(~partly)) if partly.any() else split
