"""A reader that the user wrote: a function from the root to a mapping for each image."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

from ssd.config.data import DataSettings
from ssd.core.structures import Problem, Split
from ssd.data.layouts.entries import Entry, to_records
from ssd.data.layouts.finder import ImageFinder
from ssd.data.layouts.records import Readers, split_from_images
from ssd.data.tree import Tree, split_named
from ssd.errors import SsdError

_FORM = '{"image": path, "boxes": [[x1, y1, x2, y2], ...], "names": [...]}, and perhaps "split"'


def find(tree: Tree, settings: DataSettings) -> Readers:
    assert settings.reader
    by_split = defaultdict(list)
    for number, given in enumerate(settings.reader.factory()(tree.root)):
        try:
            entry = _entry(given)
        except (LookupError, TypeError, ValueError) as error:
            raise SsdError(f"item {number} from {settings.reader.name} is not {_FORM}: {error!r}") from error
        by_split[entry.split].append(entry)
    return {
        name: partial(_read, tree, name, by_split[name], settings.exif) for name in settings.splits() if by_split[name]
    }


def _entry(given: Mapping[str, Any]) -> Entry:
    split = split_named(given["split"]) if "split" in given else "train"
    if split is None:
        raise ValueError(f"the split {given['split']!r} is not train, val or test")
    entry = Entry(str(given["image"]), split=split)
    for name, box in zip(given["names"], given["boxes"], strict=True):
        entry.add(name, box)
    return entry


def _read(tree: Tree, name: str, entries: list[Entry], exif: str) -> Split:
    problems: list[Problem]
    paths, problems = ImageFinder(tree, tree.root).locate([entry.image for entry in entries])
    return split_from_images(name, to_records(entries, paths, exif, problems), None, problems, ())
