"""Which images of a YOLO folder are in which split: by the settings, by `data.yaml`, by lists, or by folder names."""

import logging
import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from ssd.config.data import DataSettings
from ssd.core.media import IMAGE_SUFFIXES
from ssd.core.structures import Problem
from ssd.data.layouts.finder import ImageFinder
from ssd.data.layouts.yolo_names import Description
from ssd.data.layouts.yolo_pairs import Pairs
from ssd.data.tree import Tree, head_of, read_entries, split_named
from ssd.errors import SsdError

log = logging.getLogger(__name__)

_ULTRALYTICS_RESULTS = re.compile(r"(^|/)runs/(detect|segment|pose|obb|train|val)(/|$)")

Sources = dict[str, list[Path]]  # for each split: folders of images, lists of image files, and image files


@dataclass
class Members:
    """One split's images, with forward slashes, and the lists that name them."""

    paths: list[str] = field(default_factory=list)
    lists: list[Path] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def declared_sources(tree: Tree, descriptions: list[Description]) -> Sources:
    sources: Sources = defaultdict(list)
    for description in descriptions:
        # A file from `data.names` that lies outside the root says nothing of where the root's images are.
        folder = description.file.parent if description.file.is_relative_to(tree.root) else tree.root
        for key, value in description.keys.items():
            name = split_named(key) if key.isalpha() else None
            if name and value not in ("", "null", "~"):
                sources[name] += _resolve_all(tree, description, folder, key, name)
    return {name: list(dict.fromkeys(found)) for name, found in sources.items() if found}


def members_of_splits(tree: Tree, declared: Sources, pairs: Pairs, settings: DataSettings) -> dict[str, Members]:
    spoken_for = {source for listed in declared.values() for source in listed}  # `valid = test.txt` is no test split
    sources = {
        name: [file for file in files if file not in spoken_for] for name, files in _lists(tree).items()
    } | declared
    for name, files in settings.splits().items():
        if chosen := files.images:
            sources = {key: [s for s in listed if not s.is_relative_to(chosen)] for key, listed in sources.items()}
            sources[name] = [chosen]
    folders = {source for listed in sources.values() for source in listed}
    finder = ImageFinder(tree, tree.root)
    members = {name: _members(tree, finder, name, listed, folders) for name, listed in sources.items() if listed}

    taken = {path for each in members.values() for path in each.paths}
    by_name: dict[str | None, list[str]] = defaultdict(list)
    for folder, _ in tree.walk(tree.root):
        if _ULTRALYTICS_RESULTS.search(folder.relative_to(tree.root).as_posix()):
            continue  # drawn copies with a model's labels; the ledger lists them
        by_name[tree.split_of(folder)] += [path for path in _images_in(tree, folder) if path not in taken]
    for name in settings.splits():
        if name not in members and by_name[name]:
            members[name] = Members(by_name[name])
    named_train = {Path(path.rpartition("/")[0]) for path in by_name["train"]}
    if not sources.get("train") and by_name[None] and not any(map(pairs.has_labels, named_train)):
        members.setdefault("train", Members()).paths.extend(by_name[None])
    return members


def _members(tree: Tree, finder: ImageFinder, name: str, sources: list[Path], of_any_split: set[Path]) -> Members:
    members = Members()
    for source in sources:
        if source.is_dir():
            for folder, _ in tree.walk(source):
                inner = [each for each in (folder, *folder.parents) if each != source and each.is_relative_to(source)]
                is_another = split_named(folder.relative_to(source)) not in (None, name) and name == "train"
                if not (is_another or of_any_split.intersection(inner)):
                    members.paths += _images_in(tree, folder)
        elif source.name.lower().endswith(IMAGE_SUFFIXES):
            members.paths.append(source.as_posix())
        else:
            listed, missing = finder.locate(read_entries(source))
            members.paths += listed
            members.problems += missing
            members.lists.append(source)
    members.paths = list(dict.fromkeys(members.paths))
    return members


def _images_in(tree: Tree, folder: Path) -> list[str]:
    prefix = folder.as_posix()
    return [f"{prefix}/{name}" for name in tree.names(folder, IMAGE_SUFFIXES)]


def _lists(tree: Tree) -> Sources:
    """Files such as `train.txt`."""
    sources: Sources = defaultdict(list)
    for folder, _ in tree.walk(tree.root, 1):
        for file_name in tree.names(folder, ".txt"):
            stem = file_name[: -len(".txt")]
            name = split_named(stem) if stem.isalpha() else None
            if name and _first_line(folder / file_name).lower().endswith(IMAGE_SUFFIXES):
                sources[name].append(folder / file_name)
    return sources


def _first_line(file: Path) -> str:
    return head_of(file).decode(errors="replace").strip().partition("\n")[0].strip()


def _resolve_all(tree: Tree, description: Description, folder: Path, key: str, name: str) -> list[Path]:
    value, base = description.keys[key], description.keys.get("path")
    entries = [entry for entry in (value if isinstance(value, list) else [value]) if isinstance(entry, str)]
    found = [_resolve(tree, folder, base if isinstance(base, str) else "", entry) for entry in entries]
    if folder != description.file.parent:
        return [path for path in found if path and path.is_relative_to(tree.root)]
    if any(found) and not all(found):
        raise SsdError(f"{description.file} names {entries[found.index(None)]} for {key}, which does not exist")
    if not any(found) and name != "test":  # Roboflow names all three splits, whichever it exports
        log.warning("%s names %s for %s, which does not exist", description.file, ", ".join(entries), key)
    return list(filter(None, found))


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
    existing = [Path(os.path.normpath(path)) for path in candidates if os.path.exists(path)]  # noqa: PTH110 (it never raises)
    # A copied folder's data.yaml may still hold the absolute path of the original.
    inside = [path for path in existing if path.is_relative_to(tree.root)]
    return next(iter(inside or existing), None)
