"""COCO folders: the 2017 layout, Roboflow's, CVAT's, Label Studio's, MLPerf's Open Images, or one file."""

import mmap
import re
from collections import defaultdict
from functools import partial
from pathlib import Path

from ssd.config.data import DataSettings
from ssd.core.structures import Split
from ssd.data.layouts.coco_file import read_coco
from ssd.data.layouts.finder import likely_homes, locate_in_first
from ssd.data.layouts.records import Readers
from ssd.data.tree import Tree, head_of, split_named
from ssd.errors import SsdError

LOOKS_FOR = "a .json file with images, annotations and categories"
OVERRIDES = (".json",)

_SEARCH_DEPTH = 3
_HEAD_BYTES = 65_536
_COCO_LIST = re.compile(rb'"(images|annotations|categories|licenses)"\s*:\s*\[')
_OTHER_FORMATS = re.compile(rb'"(format_version|shapes|items|_via_\w+)"\s*:')  # ours, LabelMe, Datumaro and VIA
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")


def find(tree: Tree, settings: DataSettings) -> Readers:
    given = settings.splits()
    chosen = {name: files.annotations for name, files in given.items() if files.annotations}
    found: dict[str | None, list[Path]] = defaultdict(list)
    for file in tree.recognised(".json", _looks_like_coco, _SEARCH_DEPTH):
        if file not in chosen.values() and not file.name.startswith(_OTHER_TASKS):
            found[tree.split_of(file)].append(file)
    # A file with no boxes does not compete with one that has some.
    any_boxes = any(_has_boxes(file) for files_of_split in found.values() for file in files_of_split)
    for named, files_of_split in found.items():
        with_boxes = list(filter(_has_boxes, files_of_split))
        if with_boxes or (named is None and any_boxes):
            found[named] = with_boxes
    unnamed = found.pop(None, [])
    if unnamed:
        found.setdefault("train", unnamed)

    readers: Readers = {}
    for name, files in given.items():
        if candidates := [chosen[name]] if name in chosen else found.get(name):
            readers[name] = partial(_read, tree, name, candidates, files.images, settings)
    return readers


def holds_boxes(file: Path) -> bool:
    return not file.name.startswith(_OTHER_TASKS) and _looks_like_coco(file) and _has_boxes(file)


def _looks_like_coco(file: Path) -> bool:
    head = head_of(file, _HEAD_BYTES)
    if not head.strip():  # an emptied split must fail when it is read, not vanish
        return bool(split_named(file.name)) or "coco" in file.name
    is_object = re.match(rb"[^\[{]*\{", head)
    if not (is_object and _COCO_LIST.search(head)) or _OTHER_FORMATS.search(head):
        return False
    return b'"images"' in head or _has_boxes(file)  # Label Studio's notes.json has only categories


def _has_boxes(file: Path) -> bool:
    """An empty file counts, so that it fails when it is read."""
    if not file.stat().st_size:
        return True
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find('"bbox"'.encode(encoding)) >= 0 for encoding in ("utf-8", "utf-16-le"))


def _read(tree: Tree, name: str, candidates: list[Path], images: Path | None, settings: DataSettings) -> Split:
    if len(candidates) > 1:
        listed = ", ".join(str(file.relative_to(tree.root)) for file in candidates[:4])
        raise SsdError(
            f"{tree.root} has {len(candidates)} COCO files that could be the {name} split ({listed}): "
            f"choose with data.{name}.annotations=FILE, or join their folders with data.root=[A,B]"
        )
    homes = [images] if images else list(likely_homes(tree, candidates[0]))
    form = None if settings.coco_boxes == "auto" else settings.coco_boxes
    return read_coco(candidates[0], partial(locate_in_first, tree, homes), form, settings.exif)
