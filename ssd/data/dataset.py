"""From `data.root` to splits that share one list of classes."""

import logging
import os
from collections import Counter
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from msgspec import structs

from ssd.config.data import DataSettings, SplitFiles
from ssd.core.structures import Split
from ssd.data.classes import align
from ssd.data.holdout import hold_out
from ssd.data.layouts import coco, voc, yolo
from ssd.data.layouts.records import Readers
from ssd.data.layouts.tree import Tree
from ssd.data.synthetic import cached_scenes
from ssd.errors import SsdError

LAYOUTS = {"coco": coco, "voc": voc, "yolo": yolo}

log = logging.getLogger(__name__)


class Dataset:
    """A data folder. Each split is read when first asked for, and its labels index `classes`."""

    def __init__(self, root: Path, layout: str, readers: Readers, settings: DataSettings) -> None:
        self.root = root
        self.layout = layout
        self.synthetic = settings.root is None
        self.held_out = "train" in readers and "val" not in readers  # whether val is drawn from train
        self.split_names = tuple(dict.fromkeys(["train", "val", *readers] if self.held_out else readers))
        self._readers = readers
        self._settings = settings
        self._splits: dict[str, Split] = {}

    @property
    def classes(self) -> tuple[str, ...]:
        """Those of the training split, or without one, of the first split there is."""
        return self._first.classes

    def split(self, name: str) -> Split:
        if name not in self._splits:
            if name == "all" and self.held_out:
                return replace(self._first, name=name)
            if name not in self.split_names:
                raise SsdError(f"{self.root} has no {name} split, only {' and '.join(self.split_names)}")
            if self.held_out and name != "test":
                train, val = hold_out(self._first, self._settings.val_fraction, self._settings.split_seed)
                log.info("No validation split: %d of %d images are held out", len(val), len(self._first))
                self._splits |= {"train": train, "val": val}
            elif name == self.split_names[0]:
                self._splits[name] = self._first
            else:
                self._splits[name] = align(self._read(name), self.classes)
        return self._splits[name]

    @cached_property
    def _first(self) -> Split:
        return self._read(self.split_names[0])

    def _read(self, name: str) -> Split:
        split = replace(self._readers[name](), name=name, synthetic=self.synthetic)
        lost = [problem for problem in split.problems if problem.kind == "unreadable_annotation"]
        first = f": {lost[0].file}: {lost[0].detail}" if lost else ""
        if not len(split) and name != "test":
            raise SsdError(f"the {name} split of {self.root} has no images{first}")
        if lost:
            log.warning("%d annotation files of the %s split cannot be read%s", len(lost), name, first)
        return split


def open_dataset(settings: DataSettings) -> Dataset:
    """Recognise the layout of `settings.root`. No annotations are read yet."""
    given = [name for name, files in settings.splits().items() if files.annotations or files.images]
    if settings.root is None:
        if settings.names or given:
            raise SsdError("data.root must be set as well, when data.names or a split's files are given")
        root = cached_scenes()
    else:
        root = Path(os.path.normpath(settings.root.absolute()))
        if not root.is_dir():
            hint = "is a file: give the folder that holds the data" if root.exists() else "does not exist"
            raise SsdError(f"data.root {settings.root} {hint}")
    settings = _with_full_paths(settings, root)
    tree = Tree(root)
    tried = {name: layout for name, layout in LAYOUTS.items() if settings.layout in ("auto", name)}
    found = {
        name: readers
        for name, layout in tried.items()
        if _fits(layout.OVERRIDES, settings) and (readers := layout.find(tree, settings))
    }
    if len(found) > 1:
        choices = " or ".join(f"data.layout={name}" for name in found)
        raise SsdError(f"{root} holds {' and '.join(map(str.upper, found))} annotations: choose with {choices}")
    if not found:
        wanted = "; ".join(f"{name.upper()} ({layout.LOOKS_FOR})" for name, layout in tried.items())
        fitting = f" that fit data.{', data.'.join(given)}" if given else ""
        raise SsdError(f"no annotations{fitting} recognised in {root}. Found {_contents(tree)}. Looked for {wanted}")
    [(layout, readers)] = found.items()
    if unused := [name for name in given if name not in readers]:
        raise SsdError(f"{root} has no {unused[0]} split: give data.{unused[0]}.annotations and .images")
    return Dataset(root, layout, readers, settings)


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
    """Whether a layout can read all the annotations given. A folder counts as the suffix `/`."""
    given = [files.annotations for files in settings.splits().values() if files.annotations]
    return all(("/" if path.is_dir() else path.suffix.lower()) in suffixes for path in given)


def _contents(tree: Tree) -> str:
    suffixes = Counter(Path(name).suffix.lower() for _, names in tree.walk(tree.root) for name in names)
    counts = ", ".join(f"{count} {suffix or 'other'}" for suffix, count in suffixes.most_common(6))
    return f"{counts or 'no'} files"
