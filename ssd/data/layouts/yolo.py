"""YOLO folders: a .txt file per image, described by `data.yaml`, by Darknet's files or by folder names."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ssd.config.data import DataSettings
from ssd.core.media import IMAGE_SUFFIXES
from ssd.core.structures import Problem, Split
from ssd.data.layouts.records import Labelled, Readers, enclosing, size_on_disk, split_from_images
from ssd.data.layouts.yolo_names import ClassLists, Description
from ssd.data.layouts.yolo_pairs import Pairs, is_yolo_labels
from ssd.data.layouts.yolo_splits import Members, declared_sources, members_of_splits
from ssd.data.survey import look_the_same
from ssd.data.tree import Tree, fold, read_lines
from ssd.errors import SsdError

LOOKS_FOR = "a .txt file per image, with a class number and four fractions on each line"
OVERRIDES = ("/",)


def find(tree: Tree, settings: DataSettings) -> Readers:
    lists = ClassLists(tree, settings.names)
    has_labels = any(tree.recognised(".txt", is_yolo_labels))
    if not (has_labels or lists.exist):
        return {}
    declared = declared_sources(tree, lists.outermost())
    points_outside = any(not source.is_relative_to(tree.root) for listed in declared.values() for source in listed)
    if not (has_labels or settings.names or points_outside or _has_text_for_an_image(tree)):
        return {}  # class names alone are common beside annotations of other kinds
    pairs = Pairs(tree, settings.unlabelled)
    members = members_of_splits(tree, declared, pairs, settings)
    return {
        name: partial(_read, name, members[name], files.annotations, pairs, lists, settings.exif)
        for name, files in settings.splits().items()
        if name in members
    }


def _has_text_for_an_image(tree: Tree) -> bool:
    stems = {fold(file.stem) for file in tree.files(tree.root, ".txt")}
    return any(fold(file.stem) in stems for file in tree.files(tree.root, IMAGE_SUFFIXES))


@dataclass
class _Numbering:
    """One class list, and the numbers that the label files read by it have used."""

    description: Description | None
    used: set[int] = field(default_factory=set)

    def name(self, number: float) -> str:
        classes = self.description and self.description.classes
        if number.is_integer() and number >= 0:
            self.used.add(int(number))
            if not classes:
                return str(int(number))
            if number in classes:
                return classes[int(number)]
        raise ValueError(f"no class has the number {number:g}")

    def categories(self) -> dict[str, int]:
        classes = (self.description and self.description.classes) or {key: str(key) for key in sorted(self.used)}
        return {name: number for number, name in classes.items()}

    def check(self) -> list[Problem]:
        """Refuse numbers that count from 1, which would give every object the next class's name."""
        if not (self.description and self.description.classes):
            detail = "no class list was found, so classes go by their numbers; data.names=FILE names them"
            return [Problem("no_class_names", "classes", detail)] if self.used else []
        classes, file = self.description.classes, self.description.file
        if 0 in classes and 0 not in self.used and max(self.used, default=0) == max(classes) + 1:
            raise SsdError(
                f"the label files seem to count classes from 1: none uses 0, and some use {max(self.used)}, where "
                f"{file} names 0 to {max(classes)}. "
                f"Give data.names=FILE, a YAML file with `names: {{1: {classes[0]}, ...}}`"
            )
        if all(name == str(number) for number, name in classes.items()):
            return [Problem("no_class_names", file.as_posix(), "it has no names, so classes go by their numbers")]
        return []


def _read(name: str, members: Members, labels: Path | None, pairs: Pairs, lists: ClassLists, exif: str) -> Split:
    by_folder = defaultdict(list)
    for path in members.paths:
        by_folder[path.rpartition("/")[0]].append(path)
    missing = {problem.file for problem in members.problems}
    records = [Labelled(path, (0, 0)) for path in members.paths if path in missing]
    problems = list(members.problems)
    read: list[Path | str] = list(members.lists)
    numberings: dict[Description | None, _Numbering] = {}
    for folder, paths in by_folder.items():
        home, files = pairs.pair(Path(folder), [path for path in paths if path not in missing], labels, problems)
        if not files:
            continue
        description = lists.of(home, Path(folder))
        numbering, prefix = numberings.setdefault(description, _Numbering(description)), home.as_posix()
        for path, file_name in _one_image_for_each_file(files, problems).items():
            record = Labelled(path, size_on_disk(path, exif))
            try:
                if file_name:
                    problems += _add_rows(record, home / file_name, numbering)
                    read.append(f"{prefix}/{file_name}")
                records.append(record)
            except SsdError as error:
                problems.append(
                    Problem("unreadable_annotation", f"{prefix}/{file_name}", f"its image is left out: {error}")
                )
    for numbering in numberings.values():
        problems += numbering.check() + _contradiction(numbering.description, lists.outermost())
    read += [description.file for description in [*numberings, *lists.outermost()] if description]
    return split_from_images(name, records, _categories(list(numberings.values())), list(dict.fromkeys(problems)), read)


def _contradiction(own: Description | None, outermost: list[Description]) -> list[Problem]:
    """labelImg keeps a list in each folder, and that is the one to trust; but it may also be stale."""
    if not (own and own.classes):
        return []
    for outer in outermost:
        is_above = own.file.parent != outer.file.parent and own.file.is_relative_to(outer.file.parent)
        if is_above and any(own.classes.get(number, name) != name for number, name in (outer.classes or {}).items()):
            detail = (
                f"its folder is read by it, though {outer.file.name} numbers the classes otherwise; delete it if stale"
            )
            return [Problem("class_lists_differ", own.file.as_posix(), detail)]
    return []


def _one_image_for_each_file(files: dict[str, str | None], problems: list[Problem]) -> dict[str, str | None]:
    """`a.jpg` and `a.png` both pair with `a.txt`. If they are one picture the first stays, and otherwise neither."""
    sharers = defaultdict(list)
    for path, name in files.items():
        sharers[name].append(path)
    left_out: dict[str, str] = {}
    for name, paths in sharers.items():
        if name and len(paths) > 1 and look_the_same(paths):
            left_out |= dict.fromkeys(paths[1:], f"left out: it is {paths[0].rpartition('/')[2]} in another file")
        elif name and len(paths) > 1:
            left_out |= dict.fromkeys(paths, f"left out: {name} could be its label file or another image's; rename one")
    problems += [Problem("shared_label_file", path, reason) for path, reason in left_out.items()]
    return {path: name for path, name in files.items() if path not in left_out}


def _categories(numberings: list[_Numbering]) -> dict[str, int | str]:
    """Each class's number. Where lists disagree, the first one's stand, and further classes follow on."""
    merged: dict[str, int] = {}
    for numbering in numberings:
        for name, number in numbering.categories().items():
            if name not in merged:
                merged[name] = max(merged.values()) + 1 if number in merged.values() else number
    return dict(merged)


def _add_rows(record: Labelled, file: Path, numbering: _Numbering) -> list[Problem]:
    problems = []
    width, height = record.size
    keypoints = numbering.description is not None and numbering.description.has_keypoints
    for number, line in enumerate(read_lines(file), start=1):
        if not (words := line.partition("#")[0].split()):
            continue
        try:
            label, *values = map(float, words)
            left, top, right, bottom = _corners(values[:4] if keypoints else values)
            record.add(numbering.name(label), [left * width, top * height, right * width, bottom * height])
        except ValueError as error:
            problems.append(Problem("bad_record", record.path, f"{file.name}, line {number}, is left out: {error}"))
    return problems


def _corners(values: list[float]) -> list[float]:
    """As fractions of the image."""
    if len(values) in (4, 5) or _has_keypoints(values):  # a fifth is a confidence or a track id
        x, y, width, height = values[:4]
        return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    if len(values) >= 6 and len(values) % 2 == 0:
        return enclosing(zip(values[::2], values[1::2], strict=True))
    raise ValueError(f"{len(values)} numbers after the class are neither a box nor a polygon")


def _has_keypoints(values: list[float]) -> bool:
    """Each is x, y and a visibility of 0, 1 or 2. No polygon has a coordinate of 2, or an odd count."""
    visibilities = set(values[6::3])
    is_triples = len(values) >= 7 and len(values) % 3 == 1 and visibilities <= {0, 1, 2}
    return is_triples and (2 in visibilities or len(values) % 2 == 1)
