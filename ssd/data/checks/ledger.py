"""The ledger of a data folder: every image, label file, class list and video is used, or left out with a reason."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from ssd.core.media import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from ssd.core.structures import Problem, Split
from ssd.data.layouts import coco, csv_table, cvat, kitti, label_studio, labelme, voc
from ssd.data.layouts.recognition import Source
from ssd.data.layouts.unread import unread_format
from ssd.data.layouts.yolo_names import PLAIN_LISTS, describes_classes, read_description
from ssd.data.layouts.yolo_pairs import is_yolo_labels
from ssd.data.tree import fold, stem_of
from ssd.errors import SsdError

KINDS = ("images", "label files", "class lists", "videos")

_RECOGNISERS = {
    ".txt": {"YOLO": is_yolo_labels, "KITTI": kitti.is_kitti},
    ".xml": {"VOC": voc.is_voc, "CVAT": cvat.is_cvat},
    ".json": {"LabelMe": labelme.is_labelme, "Label Studio": label_studio.is_label_studio, "COCO": coco.holds_boxes},
    ".csv": {"CSV": csv_table.is_box_table},
}
_CLASS_LISTS = (".yaml", ".yml", *PLAIN_LISTS)


class Ledger(msgspec.Struct, frozen=True):
    """Counts by kind of file. Each file that is left out has a problem that says why."""

    used: dict[str, int]
    left_out: dict[str, int]
    other_files: int  # such as a README, which hold no images or labels
    own_results: list[str]  # what ssd-suite wrote here, which is not looked into


def account(
    sources: Iterable[Source], splits: Iterable[Split], problems: Iterable[Problem]
) -> tuple[Ledger, list[Problem]]:
    """The ledger, and a problem for each file that is left out and has none among `problems`."""
    images: set[str] = set()
    read: set[str] = set()
    for split in splits:
        images.update(split.path_names())
        read.update(split.label_files)
    problems = list(problems)
    images -= {problem.file for problem in problems if problem.kind in ("missing_image", "unreadable_image")}
    explained = {problem.file for problem in problems}
    used: Counter[str] = Counter(images=len(images))
    used.update("class lists" if file.lower().endswith(_CLASS_LISTS) else "label files" for file in read)
    left_out: Counter[str] = Counter()
    own: list[str] = []
    found, seen = [], images | read
    for source in sources:
        unused = [(folder, name) for folder, name in _files(source) if f"{folder}/{name}" not in seen]
        seen |= {f"{folder}/{name}" for folder, name in unused}
        reasons = _Reasons(source, unused, images, read)
        for folder, name in unused:
            kind, problem = reasons.of(Path(folder, name), f"{folder}/{name}" in explained)
            left_out[kind] += 1
            found += [problem] if problem else []
        own += map(str, source.tree.own_results)
    ledger = Ledger(
        {kind: used[kind] for kind in KINDS}, {kind: left_out[kind] for kind in KINDS}, left_out["other"], own
    )
    return ledger, found


def _files(source: Source) -> Iterator[tuple[str, str]]:
    for folder, names in source.tree.walk(source.tree.root):
        prefix = folder.as_posix()
        yield from ((prefix, name) for name in names)


class _Reasons:
    """Why a file that no reader took is left out."""

    def __init__(self, source: Source, unused: list[tuple[str, str]], images: set[str], read: set[str]) -> None:
        self._layout, self._tree = source.layout.upper(), source.tree
        lists = (Path(file) for file in read if file.lower().endswith(_CLASS_LISTS))
        self._lists_read = [self._classes_in(file) for file in lists]
        names = [*(name for _, name in unused), *images] if unused else []
        self._image_stems = {fold(stem_of(name)) for name in names if name.lower().endswith(IMAGE_SUFFIXES)}

    def of(self, file: Path, is_explained: bool) -> tuple[str, Problem | None]:
        """(the kind of file, its problem)"""
        kind, problem, reason = self._judge(file, is_explained)
        return kind, Problem(problem, file.as_posix(), f"left out: {reason}") if reason and not is_explained else None

    def _classes_in(self, file: Path) -> dict[int, str] | None:
        with suppress(SsdError):
            return read_description(self._tree, file).classes
        return None

    def _judge(self, file: Path, is_explained: bool) -> tuple[str, str, str]:
        suffix = file.suffix.lower()
        if suffix in IMAGE_SUFFIXES:
            return "images", "unlabelled_image", "no annotation or list of a split names it"
        if suffix in VIDEO_SUFFIXES:
            return "videos", "unused_video", "videos are not trained on; save its frames as images, and label those"
        if not file.exists():
            return (
                "label files" if suffix in _RECOGNISERS else "other",
                "broken_link",
                "it is a link that leads nowhere",
            )
        if is_explained:
            return "label files", "", ""
        if describes_classes(file):
            if self._layout != "YOLO" or self._classes_in(file) in self._lists_read:
                return "other", "", ""
            return "class lists", "unused_class_list", "the label files are read by another list"
        for name, recognises in _RECOGNISERS.get(suffix, {}).items():
            if recognises(file):
                if name.upper().replace(" ", "_") == self._layout:
                    return "label files", "unused_labels", "no split uses it, or its image is not there"
                return (
                    "label files",
                    "unused_labels",
                    f"it holds {name} labels, and the folder is read as {self._layout}",
                )
        if reason := unread_format(file):
            return "label files", "unread_format", reason
        if suffix in _RECOGNISERS and fold(file.stem) in self._image_stems:
            return (
                "label files",
                "unused_labels",
                f"it is named like an image, but holds no {self._layout} labels in use",
            )
        return "other", "", ""
