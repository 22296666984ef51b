"""Telling which layout a folder is in."""

import itertools
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from msgspec import structs

from ssd.config.data import DataSettings, SplitFiles
from ssd.data.layouts import coco, csv_table, cvat, kitti, label_studio, labelme, own, voc, yolo
from ssd.data.layouts.records import Readers
from ssd.data.layouts.unread import unread_format
from ssd.data.tree import Tree
from ssd.errors import SsdError

LAYOUTS = {
    "coco": coco,
    "voc": voc,
    "yolo": yolo,
    "cvat": cvat,
    "labelme": labelme,
    "label_studio": label_studio,
    "kitti": kitti,
    "csv": csv_table,
}

_CLEAR_LEAD = 2  # times as many labelled images as any other layout in the folder
_SNIFFED_PER_FOLDER = 20


@dataclass(frozen=True)
class Source:
    """One folder of `data.root`."""

    tree: Tree
    layout: str
    readers: Readers  # each reads once


def open_source(given: Path, settings: DataSettings) -> Source:
    root = Path(os.path.normpath(given.absolute()))
    if not root.is_dir():
        hint = "is a file: give the folder that holds the data" if root.exists() else "does not exist"
        raise SsdError(f"data.root {given} {hint}")
    settings, tree = _with_full_paths(settings, root), Tree(root)
    if settings.reader:
        found = {"own": own.find(tree, settings)}
        if not found["own"]:
            raise SsdError(f"{settings.reader.name} gave no image for {root}")
    else:
        found = _find_all(tree, settings)
    cached: dict[str, Readers] = {
        layout: {name: cache(read) for name, read in readers.items()} for layout, readers in found.items()
    }
    layout = _choose(root, cached)
    for name, files in settings.splits().items():
        if (files.annotations or files.images) and name not in cached[layout]:
            raise SsdError(f"{root} has no {name} split: give data.{name}.annotations and .images")
    return Source(tree, layout, cached[layout])


def _find_all(tree: Tree, settings: DataSettings) -> dict[str, Readers]:
    tried = {name: layout for name, layout in LAYOUTS.items() if settings.layout in ("auto", name)}
    fitting_layouts = {name: layout for name, layout in tried.items() if _fits(layout.OVERRIDES, settings)}
    found = {name: layout.find(tree, settings) for name, layout in fitting_layouts.items()}
    if any(found.values()):
        return {name: readers for name, readers in found.items() if readers}
    for folder, names in tree.walk(tree.root):
        for file_name in names[:_SNIFFED_PER_FOLDER] + tree.names(folder, (".json", ".txt"))[:_SNIFFED_PER_FOLDER]:
            if reason := unread_format(folder / file_name):
                raise SsdError(f"cannot use {folder / file_name}: {reason}")
    wanted = "; ".join(f"{name.upper()} ({layout.LOOKS_FOR})" for name, layout in tried.items())
    given = [f"data.{name}" for name, files in settings.splits().items() if files.annotations or files.images]
    fitting = f" that fit {', '.join(given)}" if given else ""
    raise SsdError(f"no annotations{fitting} recognised in {tree.root}. Found {_contents(tree)}. Looked for {wanted}")


def _choose(root: Path, found: Mapping[str, Readers]) -> str:
    """The layout that labels by far the most images. The ledger names the files of any other."""
    if len(found) == 1:
        return next(iter(found))
    counts = {name: _labelled_images(readers) for name, readers in found.items()}
    first, second = sorted(counts, key=lambda name: -counts[name])[:2]
    if counts[first] >= _CLEAR_LEAD * counts[second]:
        return first
    rivals = [name for name in counts if _CLEAR_LEAD * counts[name] > counts[first]]
    choices = " or ".join(f"data.layout={name}" for name in rivals)
    raise SsdError(f"{root} holds {' and '.join(map(str.upper, rivals))} annotations: choose with {choices}")


def _labelled_images(readers: Readers) -> float:
    """A layout that cannot be read may be the one that was meant, so none outvotes it."""
    try:
        splits = [read() for read in readers.values()]
    except SsdError:
        return float("inf")
    with_boxes = (split.paths[np.diff(split.offsets) > 0].tolist() for split in splits)
    return sum(map(os.path.exists, set(itertools.chain.from_iterable(with_boxes))))


def _with_full_paths(settings: DataSettings, root: Path) -> DataSettings:
    def full(path: Path | None, key: str) -> Path | None:
        if path is None:
            return None
        for candidate in (root / path, path):
            if candidate.exists():
                return Path(os.path.normpath(candidate.absolute()))
        raise SsdError(f"data.{key} {path} does not exist, in {root} or in the current folder")

    splits = {
        name: SplitFiles(full(files.annotations, f"{name}.annotations"), full(files.images, f"{name}.images"))
        for name, files in settings.splits().items()
    }
    return structs.replace(settings, names=full(settings.names, "names"), **splits)


def _fits(suffixes: tuple[str, ...], settings: DataSettings) -> bool:
    """Whether a layout can read all the annotations given."""
    given = [files.annotations for files in settings.splits().values() if files.annotations]
    return all(("/" if path.is_dir() else path.suffix.lower()) in suffixes for path in given)


def _contents(tree: Tree) -> str:
    suffixes = Counter(Path(name).suffix.lower() for _, names in tree.walk(tree.root) for name in names)
    counts = ", ".join(f"{count} {suffix or 'other'}" for suffix, count in suffixes.most_common(6))
    return f"{counts or 'no'} files"
