"""Pascal VOC folders: an .xml file per image, with or without `ImageSets`, one year or several."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import parse

from ssd.config.data import DataSettings
from ssd.core.media import IMAGE_SUFFIXES
from ssd.core.structures import Problem, Split
from ssd.data.layouts.finder import ImageFinder, image_home
from ssd.data.layouts.records import (
    Labelled,
    Readers,
    class_name,
    enclosing_turned,
    size_on_disk,
    split_from_images,
    stated_size,
)
from ssd.data.tree import Tree, fold, head_of, read_entries, split_named, stem_of

LOOKS_FOR = "an .xml file per image, with <annotation> at its top"
OVERRIDES = ("/", ".txt")

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_LIST_NAMES = ("train", "val", "valid", "validation", "test")  # the lists per class are not splits


@dataclass(frozen=True)
class _Part:
    """A folder of annotations, or those in it that a list names. A split is one or more parts."""

    folder: Path
    files: dict[str, Path]  # by id
    listing: Path | None = None
    without: Path | None = None  # a list of ids to leave out
    elsewhere: frozenset[str] = frozenset()  # ids in `listing` that another part answers for


def find(tree: Tree, settings: DataSettings) -> Readers:
    given = settings.splits()
    folders = _annotation_folders(tree, tree.root)
    parts: dict[str, list[_Part]] = defaultdict(list)
    for folder, files in folders.items():
        lists = _image_sets(tree, folder)
        for name, (listing, without) in lists.items():
            # VOC 2012 lists test images whose annotations were never published.
            if name != "test" or _listed(listing, files).keys() & files.keys():
                parts[name].append(_Part(folder, files, listing, without))
        if not lists:
            parts[tree.split_of(folder) or "train"].append(_Part(folder, files))

    for name, override in given.items():
        source = override.annotations
        if source and source.is_dir():
            chosen = _annotation_folders(tree, source)
            for others in parts.values():
                others[:] = [part for part in others if part.folder not in chosen]
            parts[name] = [_Part(folder, files) for folder, files in chosen.items()]
        elif source:
            parts[name] = _share_out(source, folders)
            if name != "train":
                parts["train"] = [replace(part, without=part.without or source) for part in parts["train"]]
    return {
        name: partial(_read, tree, name, parts[name], given[name].images, settings.exif)
        for name in given
        if parts[name]
    }


def _share_out(listing: Path, folders: dict[Path, dict[str, Path]]) -> list[_Part]:
    """A list's ids among the years that it lies above, or for its own year alone if it lies in one."""
    near = [folder for folder in folders if listing.is_relative_to(folder.parent)] or list(folders)
    parts: list[_Part] = []
    taken: frozenset[str] = frozenset()
    for folder in near:
        listed = frozenset(_listed(listing, folders[folder]))
        own = listed.intersection(folders[folder]) - taken
        # The last part is left with any id that no year has, and reports it.
        parts.append(_Part(folder, folders[folder], listing, None, taken if folder == near[-1] else listed - own))
        taken |= own
    return parts


def _annotation_folders(tree: Tree, top: Path) -> dict[Path, dict[str, Path]]:
    """Files by folder and id, where all that lie under one `Annotations` count as one folder."""
    folders = defaultdict(list)
    for file in tree.files(top, ".xml"):
        folders[file.parent].append(file)
    merged: dict[Path, list[Path]] = defaultdict(list)
    for folder, files in folders.items():
        if any(map(is_voc, files)):
            inside = [path for path in (folder, *folder.parents) if path.is_relative_to(top)]
            owner = next((path for path in inside if fold(path.name) == "annotations"), folder)
            by_split = split_named(folder.relative_to(owner)) and not _image_sets(tree, owner)
            merged[folder if by_split else owner] += files
    return {top: {fold(_stem_below(top, file)): file for file in files} for top, files in merged.items()}


def is_voc(file: Path) -> bool:
    head = head_of(file)
    return b"<annotation>" in head or b"<annotation " in head


def _image_sets(tree: Tree, folder: Path) -> dict[str, tuple[Path, Path | None]]:
    """For each split, the list of its ids, and a list of ids to leave out of those."""
    if folder == tree.root:
        return {}
    sets = tree.child(folder.parent, "ImageSets")
    files = [*tree.files(sets, ".txt", 0), *tree.files(tree.child(sets, "Main"), ".txt", 0)]
    lists = {fold(file.stem): file for file in files if file.stat().st_size}
    found: dict[str, tuple[Path, Path | None]] = {
        split_named(stem) or stem: (file, None) for stem, file in lists.items() if stem in _LIST_NAMES
    }
    if "train" not in found and "trainval" in lists:
        found["train"] = lists["trainval"], found["val"][0] if "val" in found else None
    return found


def _read(tree: Tree, name: str, parts: list[_Part], images: Path | None, exif: str) -> Split:
    records: list[Labelled] = []
    problems: list[Problem] = []
    read = [listing for part in parts for listing in (part.listing, part.without) if listing]
    for part in parts:
        finder = ImageFinder(tree, images or image_home(tree, part.folder))
        documents = _parse_part(part, problems)
        names = [_image_name(_stem_below(part.folder, file), document, finder) for file, document in documents.items()]
        paths, missing = finder.locate(names)
        problems += missing
        for path, (file, document) in zip(paths, documents.items(), strict=True):
            records.append(_labelled(path, file, document, exif, problems))
        read += documents
    return split_from_images(name, records, None, problems, read)


def _parse_part(part: _Part, problems: list[Problem]) -> dict[Path, Element]:
    files = part.files
    left_out = _listed(part.without, files) if part.without else {}
    keys = [
        key
        for key in (_listed(part.listing, files) if part.listing else files)
        if key not in left_out and key not in part.elsewhere
    ]

    documents = {}
    for key in keys:
        if key not in files:
            detail = f"{key} is left out: it has no .xml file in {part.folder}"
            problems.append(Problem("unreadable_annotation", str(part.listing), detail))
            continue
        try:
            document = parse(files[key]).getroot()
            if document is None or document.tag != "annotation":
                raise ParseError("its top element is not <annotation>")
        except (ParseError, DefusedXmlException, OSError, LookupError, ValueError) as error:
            reason = "it declares XML entities" if isinstance(error, DefusedXmlException) else error
            problems.append(Problem("unreadable_annotation", str(files[key]), f"its image is left out: {reason}"))
            continue
        documents[files[key]] = document
    return documents


def _stem_below(folder: Path, file: Path) -> str:
    return file.as_posix()[len(str(folder)) + 1 : -len(".xml")]


def _listed(listing: Path, files: dict[str, Path]) -> dict[str, None]:
    """The ids in a list, in order. A line may also give an image's file name or path."""
    lines = (fold(line.replace("\\", "/")) for line in read_entries(listing))
    return dict.fromkeys(line if line in files else stem_of(line) for line in lines)


def _image_name(stem: str, document: Element, finder: ImageFinder) -> str:
    """The image named like its annotation file, since <filename> goes stale when both are renamed."""
    stated = (document.findtext("filename") or "").strip().replace("\\", "/")
    suffix = Path(stated).suffix if stated.lower().endswith(IMAGE_SUFFIXES) else ".jpg"
    is_whole_name = stem.lower().endswith(IMAGE_SUFFIXES) and not stated.endswith(stem + suffix)
    namesake = stem if is_whole_name else stem + suffix
    return stated if stated and not finder.matches(namesake) else namesake


def _labelled(path: str, file: Path, document: Element, exif: str, problems: list[Problem]) -> Labelled:
    size = stated_size(_number(document, "size/width"), _number(document, "size/height"))
    record = Labelled(path, size or size_on_disk(path, exif))
    for number, element in enumerate(document.findall("object"), start=1):  # direct children: no <part>
        name = class_name(element.findtext("name") or "")
        corners = [_number(element, f"bndbox/{corner}") for corner in _CORNERS]
        if not name or None in corners:
            fault = f"<{_CORNERS[corners.index(None)]}> is not a number" if name else "it has no <name>"
            problems.append(Problem("bad_record", path, f"object {number} of {file.name} is left out: {fault}"))
            continue
        difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
        box = [math.nan if corner is None else corner for corner in corners]
        rotation = next((_number(each, "value") for each in element.iter("attribute") if _is_rotation(each)), 0)
        record.add(name, enclosing_turned(box, rotation or 0), difficult)
    return record


def _is_rotation(attribute: Element) -> bool:
    """CVAT writes a turned box as it was before turning, with the angle beside it."""
    return attribute.findtext("name") == "rotation"


def _number(element: Element, path: str) -> float | None:
    try:
        return float(element.findtext(path) or "")
    except ValueError:
        return None
