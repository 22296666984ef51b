"""COCO folders: the 2017 layout, Roboflow's, CVAT's, Label Studio's, MLPerf's Open Images, or one file."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from ssd.config.data import DataSettings
from ssd.core.structures import Problem, Split
from ssd.data.layouts.coco_file import read_coco
from ssd.data.layouts.records import Readers
from ssd.data.layouts.tree import ImageFinder, Tree, split_named
from ssd.errors import SsdError

LOOKS_FOR = "a .json file with images, annotations and categories"
OVERRIDES = (".json",)

_SEARCH_DEPTH = 3
_HEAD_BYTES = 65_536
_COCO_LIST = re.compile(rb'"(images|annotations|categories|licenses)"\s*:\s*\[')
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")


def find(tree: Tree, settings: DataSettings) -> Readers:
    given = settings.splits()
    chosen = {name: files.annotations for name, files in given.items() if files.annotations}
    found: dict[str | None, list[Path]] = defaultdict(list)
    for file in tree.files(tree.root, ".json", _SEARCH_DEPTH):
        if file not in chosen.values() and not file.name.startswith(_OTHER_TASKS) and _looks_like_coco(file):
            found[tree.split_of(file)].append(file)
    unnamed = found.pop(None, [])
    if unnamed:
        found.setdefault("train", unnamed)

    readers: Readers = {}
    for name, files in given.items():
        if candidates := [chosen[name]] if name in chosen else found.get(name):
            readers[name] = partial(_read, tree, name, candidates, files.images)
    return readers


def _looks_like_coco(file: Path) -> bool:
    with file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES).replace(b"\0", b"")  # which leaves UTF-16's keys as ASCII
    if not head.strip():  # an emptied split must fail when it is read, not vanish
        return bool(split_named(file.name)) or "coco" in file.name
    is_object = re.match(rb"[^\[{]*\{", head)
    return bool(is_object and _COCO_LIST.search(head)) and b'"format_version"' not in head  # not our results


def _read(tree: Tree, name: str, candidates: list[Path], images: Path | None) -> Split:
    if len(candidates) > 1:
        listed = ", ".join(str(file.relative_to(tree.root)) for file in candidates[:4])
        raise SsdError(
            f"{tree.root} has {len(candidates)} COCO files that could be the {name} split ({listed}): "
            f"choose with data.{name}.annotations=FILE"
        )
    homes = [images] if images else list(_likely_homes(tree, candidates[0]))
    return read_coco(candidates[0], partial(_locate, tree, homes))


def _likely_homes(tree: Tree, file: Path) -> Iterator[Path]:
    """Where a file's images may be, the split's own folders first: splits often use the same file names."""
    split = tree.split_of(file) if file.is_relative_to(tree.root) else split_named(file.name)
    folders = [folder for folder, _ in tree.walk(tree.root, _SEARCH_DEPTH) if folder != tree.root]
    yield from (folder for folder in folders if file.stem.lower().endswith(f"_{folder.name.lower()}"))
    own = [folder for folder in folders if split and split_named(folder.name) == split]
    yield from sorted(own, key=lambda folder: not file.is_relative_to(folder))
    if file.parent != tree.root:
        yield file.parent
    yield tree.root


def _locate(tree: Tree, homes: list[Path], names: Sequence[str]) -> tuple[list[str], list[Problem]]:
    """Search the first folder that holds any of the images."""
    for home in homes:
        finder = ImageFinder(tree, home)
        if finder.paths and any(finder.matches(name.replace("\\", "/")) for name in names):
            break
    return finder.locate(names)
