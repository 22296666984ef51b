"""What the layouts share whose files simply list images and their objects."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ssd.config.data import DataSettings
from ssd.core.structures import Problem, Split
from ssd.data.images import Size
from ssd.data.layouts.box_forms import check_form
from ssd.data.layouts.finder import image_home, likely_homes, locate_in_first
from ssd.data.layouts.records import Labelled, Readers, class_name, size_on_disk, split_from_images
from ssd.data.tree import Tree
from ssd.errors import SsdError


class _Object(NamedTuple):
    name: str
    box: list[float]
    relative: bool
    crowd: bool


@dataclass
class Entry:
    """One image, as an annotation file has it."""

    image: str  # its name or path there
    size: Size | None = None
    split: str | None = None  # where the file says
    labelled: bool = True  # false for a task that nobody has done yet
    doubtful: bool = False  # whether its boxes were taken for (x, y, width, height), which the file does not say
    objects: list[_Object] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def add(self, name: object, box: Iterable[float], relative: bool = False, crowd: bool = False) -> None:
        """`box` is corners, in pixels or if `relative` as fractions of the image."""
        left, top, right, bottom = map(float, box)
        if name is None or not class_name(name):
            raise ValueError("it has no class")
        self.objects.append(_Object(class_name(name), [left, top, right, bottom], relative, crowd))

    @contextmanager
    def record(self, place: str) -> Iterator[None]:
        """An object that cannot be read in the block is left out and named, and the others go on."""
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            reason = f"it has no {error}" if isinstance(error, KeyError) else error
            self.faults.append(f"{place} is left out: {reason}")


class Format(NamedTuple):
    suffix: str
    recognises: Callable[[Path], object]
    parse: Callable[[Path], list[Entry]]  # it raises SsdError for a file that is unreadable as a whole
    file_per_image: bool = False


Found = dict[Path, list[Entry] | SsdError]  # by annotation file


def find(tree: Tree, settings: DataSettings, format: Format) -> Readers:
    given = {name: files.annotations for name, files in settings.splits().items() if files.annotations}
    by_split: dict[str | None, Found] = defaultdict(dict)
    for chosen, source in given.items():
        files = tree.recognised(format.suffix, format.recognises, top=source) if source.is_dir() else [source]
        by_split[chosen] = {file: _parsed(format, file) for file in filter(format.recognises, files)}
    taken = {file for found in by_split.values() for file in found}
    for file in tree.recognised(format.suffix, format.recognises):
        if file not in taken:
            named = tree.split_of(file.parent if format.file_per_image else file)
            for name, entries in _by_split(_parsed(format, file), named).items():
                if name not in given:
                    by_split[name][file] = entries
    unnamed = by_split.pop(None, {})
    by_split["train"] = by_split["train"] or unnamed
    return {
        name: partial(_read, tree, name, by_split[name], files.images, format.file_per_image, settings.exif)
        for name, files in settings.splits().items()
        if by_split[name]
    }


def to_records(entries: Sequence[Entry], paths: Sequence[str], exif: str, problems: list[Problem]) -> list[Labelled]:
    records = []
    for entry, path in zip(entries, paths, strict=True):
        if not entry.labelled:
            problems.append(Problem("unlabelled_image", path, "left out: its task has no finished annotation"))
            continue
        record = Labelled(path, entry.size or size_on_disk(path, exif))
        for name, box, relative, crowd in entry.objects:
            scale = record.size * 2 if relative else (1, 1, 1, 1)
            record.add(name, [side * factor for side, factor in zip(box, scale, strict=True)], crowd=crowd)
        problems += [Problem("bad_record", path, fault) for fault in entry.faults]
        records.append(record)
    return records


def _parsed(format: Format, file: Path) -> list[Entry] | SsdError:
    try:
        return format.parse(file)
    except SsdError as error:
        return error


def _by_split(parsed: list[Entry] | SsdError, default: str | None) -> dict[str | None, list[Entry] | SsdError]:
    if isinstance(parsed, SsdError):
        return {default: parsed}
    groups: dict[str | None, list[Entry]] = defaultdict(list)
    for entry in parsed:
        groups[entry.split or default].append(entry)
    return dict(groups)


def _read(tree: Tree, name: str, found: Found, images: Path | None, file_per_image: bool, exif: str) -> Split:
    problems: list[Problem] = []
    groups: dict[Path, list[Entry]] = defaultdict(list)  # whose images are looked for together
    for file, parsed in found.items():
        if not isinstance(parsed, SsdError):
            groups[file.parent if file_per_image else file] += parsed
        elif file_per_image:
            problems.append(Problem("unreadable_annotation", file.as_posix(), f"its image is left out: {parsed}"))
        else:
            raise parsed

    records: list[Labelled] = []
    source_of: dict[str, Path] = {}
    for source, entries in groups.items():
        homes = [image_home(tree, source)] if file_per_image else list(likely_homes(tree, source))
        paths, missing = locate_in_first(tree, [images] if images else homes, [entry.image for entry in entries])
        for path in paths:
            if source_of.setdefault(path, source) != source:
                raise SsdError(
                    f"{source_of[path]} and {source} both label {path}: choose with data.{name}.annotations=PATH"
                )
        unlabelled = {path for path, entry in zip(paths, entries, strict=True) if not entry.labelled}
        problems += [problem for problem in missing if problem.file not in unlabelled]
        own = to_records(entries, paths, exif, problems)
        if any(entry.doubtful for entry in entries):
            _check_form(split_from_images(name, own, None, (), ()), source)
        records += own
    read = [file for file, parsed in found.items() if not isinstance(parsed, SsdError)]
    return split_from_images(name, records, None, problems, read)


def _check_form(split: Split, source: Path) -> None:
    xywh = np.hstack([split.boxes[:, :2], split.boxes[:, 2:] - split.boxes[:, :2]])
    check_form(xywh, split.sizes[split.box_images()], source)
