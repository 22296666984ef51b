"""YOLO folders: a .txt file per image, described by `data.yaml`, by Darknet's files or by folder names."""

import logging
import os
import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from ssd.config.data import DataSettings
from ssd.core.structures import Problem, Split
from ssd.data.images import IMAGE_SUFFIXES
from ssd.data.layouts.records import Labelled, Readers, class_name, size_on_disk, split_from_images
from ssd.data.layouts.tree import ImageFinder, Tree, fold, read_entries, read_lines, split_named, stem_of
from ssd.errors import SsdError

LOOKS_FOR = "a .txt file per image, with class names in data.yaml, obj.names, classes.txt or data.names=FILE"
OVERRIDES = ("/",)

log = logging.getLogger(__name__)

_SEARCH_DEPTH = 2
_YAML = (".yaml", ".yml")
_NAMES_KEY = re.compile(rb"^\S*\bnames\W?\s*:", re.MULTILINE)  # not indented
_IMAGE_FOLDERS = ("images", "jpegimages")

Sources = dict[str, list[Path]]  # for each split, folders of images and lists of image files


def find(tree: Tree, settings: DataSettings) -> Readers:
    names_file = settings.names or _names_file(tree)
    if names_file is None:
        return {}
    description = _description(tree, names_file)
    sources = _declared_sources(tree, description, names_file)
    declared = [source for listed in sources.values() for source in listed]
    if all(source.is_relative_to(tree.root) for source in declared) and not (settings.names or _has_labels(tree)):
        return {}  # class names alone are common beside annotations of other kinds
    classes = _classes(description.get("names"), names_file)

    for name, found in _discovered_sources(tree).items():
        if not any(a.is_relative_to(b) or b.is_relative_to(a) for a in found for b in declared):
            sources.setdefault(name, found)
    for name, files in settings.splits().items():
        if chosen := files.images:
            sources = {key: [s for s in listed if not s.is_relative_to(chosen)] for key, listed in sources.items()}
            sources[name] = [chosen]
    keypoints = "kpt_shape" in description
    return {
        name: partial(_read, tree, name, sources[name], files.annotations, classes, keypoints)
        for name, files in settings.splits().items()
        if sources.get(name)
    }


def _names_file(tree: Tree) -> Path | None:
    """The nearest YAML file with `names`, or else the nearest plain list of names."""
    files = [
        file
        for file in tree.files(tree.root, _YAML, _SEARCH_DEPTH)
        if fold(file.stem) == "data" or _NAMES_KEY.search(file.read_bytes())
    ] or list(tree.files(tree.root, (".names", ".labels", "classes.txt"), _SEARCH_DEPTH))
    if not files:
        return None
    rank = {file: (len(file.parts), fold(file.stem) != "data") for file in files}
    nearest = [file for file in files if rank[file] == min(rank.values())]
    if len({file.read_bytes() for file in nearest}) > 1:
        raise SsdError(f"{nearest[0]} and {nearest[1]} both name YOLO classes: choose with data.names=FILE")
    return nearest[0]


def _has_labels(tree: Tree) -> bool:
    stems = {fold(file.stem) for file in tree.files(tree.root, ".txt")}
    return any(fold(file.stem) in stems for file in tree.files(tree.root, IMAGE_SUFFIXES))


def _description(tree: Tree, names_file: Path) -> dict[str, Any]:
    """The content of `data.yaml`, or the same keys from Darknet's `obj.names` and `obj.data`."""
    if names_file.suffix.lower() in _YAML:
        try:  # BaseLoader builds only text, lists and mappings: the classes `no` and `007` keep their names
            description = yaml.load("\n".join(read_lines(names_file)), Loader=yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            reason = " ".join(str(error).replace('in "<unicode string>",', "at").split())
            raise SsdError(f"{names_file} is not valid YAML: {reason}") from error
        return description if isinstance(description, dict) else {}
    pairs = [line.partition("=") for file in tree.files(names_file.parent, ".data", 0) for line in read_lines(file)]
    return {key.strip(): value.strip() for key, _, value in pairs} | {"names": read_entries(names_file)}


def _classes(names: object, source: Path) -> dict[int, str]:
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


def _declared_sources(tree: Tree, description: dict[str, Any], names_file: Path) -> Sources:
    sources: Sources = {}
    for key, value in description.items():
        name = split_named(key) if key.isalpha() else None
        if not name or value in ("", "null", "~"):
            continue
        entries = [entry for entry in (value if isinstance(value, list) else [value]) if isinstance(entry, str)]
        base = description.get("path")
        found = [_resolve(tree, names_file.parent, base if isinstance(base, str) else "", e) for e in entries]
        if any(found) and not all(found):
            raise SsdError(f"{names_file} names {entries[found.index(None)]} for {key}, which does not exist")
        if any(found):
            sources[name] = list(filter(None, found))
        elif name != "test":  # Roboflow names all three splits, whichever it exports
            log.warning("%s names %s for %s, which does not exist", names_file, ", ".join(entries), key)
    return sources


def _resolve(tree: Tree, folder: Path, base: str, entry: str) -> Path | None:
    """An entry as written, or its longest ending that exists here: exports keep other machines' paths."""
    entry = entry.replace("\\", "/")
    parts = [part for part in Path(entry).parts if part not in ("/", "..")]
    endings = [parts[start:] for start in range(1, len(parts))]
    candidates = [
        tree.child(folder, *parts),  # Roboflow's `../train/images` means a folder beside data.yaml
        folder / base / entry,
        folder / entry,
        *(
            tree.child(top, *ending)
            for ending in (parts, *endings)
            for top in (folder, tree.root)
            if split_named("/".join(ending)) == split_named(entry)
        ),
    ]
    return next((Path(os.path.normpath(path)) for path in candidates if path.exists()), None)


def _discovered_sources(tree: Tree) -> Sources:
    """Lists such as `train.txt`, or else the folders with images, by the split in their names."""
    sources: Sources = defaultdict(list)
    for file in tree.files(tree.root, ".txt", 1):
        name = split_named(file.stem) if file.stem.isalpha() else None
        if name and next(iter(read_entries(file)), "").lower().endswith(IMAGE_SUFFIXES):
            sources[name].append(file)
    if sources:
        return sources
    for folder, _ in tree.walk(tree.root):
        if tree.holds(folder, IMAGE_SUFFIXES, 0):
            sources[tree.split_of(folder) or ""].append(folder)
    if unnamed := sources.pop("", None):
        labelled = [folder for folder in unnamed if any(tree.holds(f, ".txt", 0) for f in _twins(tree, folder))]
        sources.setdefault("train", labelled or unnamed)
    return sources


def _twins(tree: Tree, folder: Path) -> list[Path]:
    """Where a folder's labels may be: in a parallel or inner `labels` folder, or among its images."""
    parts = folder.parts
    marks = [at for at, part in enumerate(parts) if fold(part) in _IMAGE_FOLDERS]
    parallel = [tree.child(Path(*parts[:at]), "labels", *parts[at + 1 :]) for at in marks[-1:]]
    return [*parallel, tree.child(folder, "labels"), folder]


def _read(
    tree: Tree, name: str, sources: list[Path], labels: Path | None, classes: dict[int, str], keypoints: bool
) -> Split:
    paths: list[str] = []
    problems: list[Problem] = []
    for source in sources:
        if source.is_dir():
            paths += ImageFinder(tree, source).paths
        else:
            listed, missing = ImageFinder(tree, tree.root).locate(read_entries(source))
            paths += listed
            problems += missing

    by_folder = defaultdict(list)
    for path in dict.fromkeys(paths):
        by_folder[path.rpartition("/")[0]].append(path)
    records = []
    for folder, images in by_folder.items():
        homes = [labels] if labels else _twins(tree, Path(folder))
        files = {fold(stem_of(file.stem)): file for home in homes[::-1] for file in tree.files(home, ".txt", 0)}
        for path in images:
            record = Labelled(path, size_on_disk(path))
            try:
                if file := files.get(fold(stem_of(path))):  # without one, it is a background image
                    problems += _add_rows(record, file, classes, keypoints)
                records.append(record)
            except SsdError as error:
                problems.append(Problem("unreadable_annotation", str(file), f"its image is left out: {error}"))
    return split_from_images(name, records, {name: number for number, name in classes.items()}, problems)


def _add_rows(record: Labelled, file: Path, classes: dict[int, str], keypoints: bool) -> list[Problem]:
    problems = []
    width, height = record.size
    for number, line in enumerate(read_lines(file), start=1):
        if not (words := line.partition("#")[0].split()):
            continue
        try:
            label, *values = map(float, words)
            if label not in classes:
                raise ValueError(f"no class has the number {words[0]}")
            left, top, right, bottom = _corners(values[:4] if keypoints else values)
        except ValueError as error:
            problems.append(Problem("bad_record", record.path, f"{file.name}, line {number}, is left out: {error}"))
            continue
        record.boxes.append([left * width, top * height, right * width, bottom * height])
        record.names.append(classes[int(label)])
        record.difficult.append(False)
    return problems


def _corners(values: list[float]) -> tuple[float, float, float, float]:
    """As fractions of the image."""
    if len(values) in (4, 5):  # a fifth is a confidence or a track id
        x, y, width, height = values[:4]
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    if len(values) >= 6 and len(values) % 2 == 0:
        return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    raise ValueError(f"{len(values)} numbers after the class are neither a box nor a polygon")
