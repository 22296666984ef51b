"""YOLO's class lists: `data.yaml`, Darknet's `obj.names`, or `classes.txt`. Each folder is read by its own."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from ssd.data.layouts.records import class_name
from ssd.data.tree import Tree, fold, head_of, read_entries, read_lines, read_text, split_named
from ssd.errors import SsdError

PLAIN_LISTS = (".names", ".labels", "classes.txt")

_YAML = (".yaml", ".yml")
_YAML_DEPTH = 3
_CLASS_KEYS = re.compile(rb"^\S*\b(names|nc)\W?\s*:", re.MULTILINE)  # not indented
_OF_CLASSES = ("names", "nc", "kpt_shape")
_MAX_CLASSES = 100_000


@dataclass(frozen=True, eq=False)
class Description:
    """The content of `data.yaml`, or the same keys from a plain list and any Darknet `.data` file beside it."""

    file: Path
    keys: dict[str, Any]

    @cached_property
    def classes(self) -> dict[int, str] | None:
        """By number. None where only the splits are described."""
        names, count = self.keys.get("names"), self.keys.get("nc")
        if names in (None, "") and isinstance(count, str) and count.isdecimal() and int(count) <= _MAX_CLASSES:
            return {number: str(number) for number in range(int(count))}
        return None if names is None else _numbered(names, self.file)

    @property
    def has_keypoints(self) -> bool:
        return "kpt_shape" in self.keys


def describes_classes(file: Path) -> bool:
    if file.name.lower().endswith(_YAML):
        return fold(file.stem) == "data" or bool(_CLASS_KEYS.search(head_of(file, 1 << 20)))
    return file.name.lower().endswith(PLAIN_LISTS)


def read_description(tree: Tree, file: Path) -> Description:
    if file.suffix.lower() not in _YAML:
        pairs = [line.partition("=") for each in tree.files(file.parent, ".data", 0) for line in read_lines(each)]
        return Description(
            file, {key.strip(): value.strip() for key, _, value in pairs} | {"names": read_entries(file)}
        )
    try:  # BaseLoader builds only text, lists and mappings: the classes `no` and `007` keep their names
        keys = yaml.load(read_text(file), Loader=yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        reason = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise SsdError(f"{file} is not valid YAML: {reason}") from error
    return Description(file, keys if isinstance(keys, dict) else {})


def description_files(tree: Tree) -> dict[Path, list[Path]]:
    """For each folder that has any, those of the best kind: `data.yaml`, then other YAML, then plain lists."""
    found = defaultdict(list)
    for file in [*tree.files(tree.root, _YAML, _YAML_DEPTH), *tree.files(tree.root, PLAIN_LISTS)]:
        if describes_classes(file):
            found[file.parent].append(file)

    def rank(file: Path) -> tuple[bool, bool]:
        return file.suffix.lower() not in _YAML, fold(file.stem) != "data"

    return {folder: [file for file in files if rank(file) == min(map(rank, files))] for folder, files in found.items()}


class ClassLists:
    """Which list a folder of label files is read by."""

    def __init__(self, tree: Tree, chosen: Path | None) -> None:
        self._tree, self._files = tree, description_files(tree)
        self._chosen = chosen and read_description(tree, chosen)
        if not (self._chosen or self._files):
            self._chosen = _above_a_split(tree)
        self._read: dict[Path, Description] = {}

    @property
    def exist(self) -> bool:
        return bool(self._chosen or self._files)

    def outermost(self) -> list[Description]:
        """Those nearest the root, which say where the splits are."""
        if self._chosen:
            return [self._chosen]
        depth = min((len(folder.parts) for folder in self._files), default=0)
        return [self._in(folder) for folder in self._files if len(folder.parts) == depth]

    def of(self, labels: Path, images: Path) -> Description | None:
        """The nearest list in or above these folders. Failing that, the others, if they agree."""
        if self._chosen and not self._folders_disagree:
            return self._chosen
        above = sorted([labels, *labels.parents, images, *images.parents], key=lambda folder: -len(folder.parts))
        own = [self._in(folder) for folder in above if folder in self._files]
        if named := [each for each in own if each.classes]:
            return next((each for each in named if each.has_keypoints and each.classes == named[0].classes), named[0])
        others = [each for each in self.outermost() if each.classes]
        others = others or [each for each in map(self._in, self._files) if each.classes]
        return _only(others) if others else None

    @cached_property
    def _folders_disagree(self) -> bool:
        """One list from `data.names` would then be wrong for some of them."""
        lists = {tuple(read_entries(files[0])) for files in self._files.values() if files[0].name == "classes.txt"}
        return len(lists) > 1

    def _in(self, folder: Path) -> Description:
        if folder not in self._read:
            self._read[folder] = _only([read_description(self._tree, file) for file in self._files[folder]], True)
        return self._read[folder]


def _above_a_split(tree: Tree) -> Description | None:
    """Where the root is one split of an export, as `export/test` is, the export's class list."""
    for depth, folder in enumerate([tree.root, tree.root.parent]):
        if split_named(folder.name):
            for above in tree.root.parents[depth : depth + 2]:
                files = [
                    above / name for name in ("data.yaml", "dataset.yaml", "classes.txt") if (above / name).is_file()
                ]
                if named := [each for each in (read_description(tree, file) for file in files) if each.classes]:
                    only = _only(named)
                    return Description(only.file, {key: only.keys[key] for key in _OF_CLASSES if key in only.keys})
    return None


def _only(descriptions: list[Description], splits_too: bool = False) -> Description:
    first, *others = descriptions
    for other in others:
        if other.keys != first.keys if splits_too else other.classes != first.classes:
            raise SsdError(f"{first.file} and {other.file} both name YOLO classes: choose with data.names=FILE")
    return first


def _numbered(names: object, source: Path) -> dict[int, str]:
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not (
        isinstance(names, dict)
        and names
        and all(key.isdecimal() and isinstance(name, str) and name for key, name in names.items())
    ):
        raise SsdError(f"{source} must give the class `names`, as a list or as `number: name` lines")
    classes = dict(sorted((int(key), class_name(name)) for key, name in names.items()))
    if len(set(classes.values())) < len(classes):
        repeated = max(classes.values(), key=list(classes.values()).count)
        raise SsdError(f"{source} has two classes called {repeated!r}: give each its own name")
    return classes
