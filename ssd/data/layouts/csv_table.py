"""CSV with a row for each box, under TensorFlow's, Kaggle's or Open Images' column names."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ssd.config.data import DataSettings
from ssd.core.media import IMAGE_SUFFIXES
from ssd.data.layouts import entries
from ssd.data.layouts.entries import Entry, Format
from ssd.data.layouts.records import Readers, stated_size
from ssd.data.tree import Tree, head_of, read_text, split_named
from ssd.errors import SsdError

LOOKS_FOR = "a .csv file with a row per box, and columns such as filename, class, xmin, ymin, xmax, ymax"
OVERRIDES = (".csv",)

# Headings, in lower case and without spaces or underscores, best first.
_IMAGE = ("filename", "imagepath", "imagename", "image", "imageid", "file", "path", "imgname", "img", "frame", "id")
_CLASS = (
    *("classname", "labelname", "class", "label", "category", "categoryname", "classes", "labels", "name", "celltype"),
    *("classid", "categoryid", "labelid", "cls", "target"),
)
_SPLIT = ("split", "subset", "set", "dataset", "phase")
_NEVER_THE_CLASS = ("source", *_SPLIT, *_IMAGE)
_CORNERS = (("xmin", "ymin", "xmax", "ymax"), ("x1", "y1", "x2", "y2"), ("left", "top", "right", "bottom"))
_CENTRE_AND_SIZE = tuple(
    (x, y, *size) for x, y in (("xcenter", "ycenter"), ("cx", "cy")) for size in (("w", "h"), ("width", "height"))
)
_CORNER_AND_SIZE = (
    *_CENTRE_AND_SIZE,
    ("bboxx", "bboxy", "bboxwidth", "bboxheight"),
    ("x", "y", "w", "h"),
    ("x", "y", "width", "height"),
    ("xmin", "ymin", "w", "h"),
    ("left", "top", "width", "height"),
    ("bbox",),  # "[x, y, width, height]"
)
_IMAGE_SIZE = (("imagewidth", "imageheight"), ("width", "height"))
_WITHOUT_HEADINGS = ("filename", "xmin", "ymin", "xmax", "ymax", "class")  # keras-retinanet's, and Roboflow's for it
_ONLY_CLASS = "object"
_TITLE_LINES = 10  # that may stand above the headings

Row = Mapping[str, str]


def find(tree: Tree, settings: DataSettings) -> Readers:
    return entries.find(
        tree, settings, Format(".csv", is_box_table, lambda file: _parse(file, tree, settings.coco_boxes))
    )


def is_box_table(file: Path) -> bool:
    return _layout_of(head_of(file).decode(errors="replace").splitlines()) is not None


def _layout_of(lines: list[str]) -> tuple[int, str, list[str]] | None:
    """(lines before the first row, delimiter, headings)"""
    for number, line in enumerate(lines[:_TITLE_LINES]):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter), [])
            headings = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
            if _first(_IMAGE, headings) and _columns((*_CORNERS, *_CORNER_AND_SIZE), headings):
                return number + 1, delimiter, headings
            names_an_image = len(cells) == len(_WITHOUT_HEADINGS) and cells[0].lower().endswith(IMAGE_SUFFIXES)
            if not number and names_an_image and all(re.fullmatch(r"[\d.]*", cell) for cell in cells[1:5]):
                return 0, delimiter, list(_WITHOUT_HEADINGS)
    return None


def _first(choices: tuple[str, ...], headings: list[str]) -> str | None:
    return next((choice for choice in choices if choice in headings), None)


def _columns(choices: tuple[tuple[str, ...], ...], headings: list[str]) -> tuple[str, ...]:
    return next((choice for choice in choices if set(choice) <= set(headings)), ())


def _parse(file: Path, tree: Tree, given_form: str) -> list[Entry]:
    text = read_text(file)
    layout = _layout_of(text[:4096].splitlines())
    assert layout
    skipped, delimiter, headings = layout
    image, label = _first(_IMAGE, headings), _first(_CLASS, headings)
    corners = _columns(_CORNERS, headings)
    columns = corners or _columns(_CORNER_AND_SIZE, headings)
    size = _columns(_IMAGE_SIZE, [heading for heading in headings if heading not in columns])
    assert image
    rows = dict(_rows(file, text, skipped, delimiter, headings))
    if not label:
        _require_one_class(file, rows.values(), [heading for heading in headings if heading not in columns])
    names = _open_images_names(tree) if "labelname" in headings else {}
    relative = _are_fractions(rows.values(), columns)

    split = _first(_SPLIT, headings) or ""
    form = given_form.removesuffix("n")
    if corners:
        form = "xyxy"
    elif columns in _CENTRE_AND_SIZE:
        form = "cxcywh"
    doubtful = form == "auto"

    found: dict[str, Entry] = {}
    for number, row in rows.items():
        entry = found.setdefault(
            row[image], Entry(row[image], split=split_named(row.get(split, "")), doubtful=doubtful)
        )
        with entry.record(f"{file.name}, line {number},"):
            if size and row[size[0]] and not entry.size:
                entry.size = stated_size(*_numbers(row, size))
            if any(row[column].strip("[]") for column in columns):  # without a box, the row names a background image
                box = _as_corners(_numbers(row, columns), form)
                name = names.get(row[label], row[label]) if label else _ONLY_CLASS
                entry.add(name, box, relative, crowd=row.get("isgroupof") == "1")
    return list(found.values())


def _as_corners(numbers: list[float], form: str) -> list[float]:
    x, y, width, height = numbers
    if form == "xyxy":
        return numbers
    left, top = (x - width / 2, y - height / 2) if form == "cxcywh" else (x, y)
    return [left, top, left + width, top + height]


def _require_one_class(file: Path, rows: Iterable[Row], headings: list[str]) -> None:
    """A column of words that differ may hold the classes, and ignoring it would merge them."""
    for heading in headings:
        words = {row[heading] for row in rows if re.search(r"[^\W\d_]", row[heading])}
        if heading not in _NEVER_THE_CLASS and len(words) > 1:
            raise SsdError(
                f"{file} has no column named class or label. If `{heading}` holds the classes, rename it to class; "
                "if all the boxes are of one class, delete that column"
            )


def _rows(file: Path, text: str, skipped: int, delimiter: str, headings: list[str]) -> Iterator[tuple[int, Row]]:
    """With their line numbers, and without empty rows or repeats of the headings."""
    lines = io.StringIO(text)
    heading_line = [lines.readline() for _ in range(skipped)][-1:]
    repeated = list(csv.reader(heading_line, delimiter=delimiter))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells) and cells not in repeated:
                if any(cells[len(headings) :]):
                    raise csv.Error(f"it has {len(cells)} cells under {len(headings)} headings")
                padded = [*map(str.strip, cells), *[""] * len(headings)]
                yield skipped + reader.line_num, dict(zip(headings, padded, strict=False))
    except csv.Error as error:
        raise SsdError(f"cannot read {file}, line {skipped + reader.line_num}: {error}") from error


def _numbers(row: Row, columns: tuple[str, ...]) -> list[float]:
    if len(columns) == 1:
        return [float(cell) for cell in re.split(r"[,\s]+", row[columns[0]].strip("[]() "))]
    return [_number(row[column]) for column in columns]


def _number(cell: str) -> float:
    """A spreadsheet may write a decimal comma."""
    if re.fullmatch(r"[1-9]\d?,\d{3}", cell):
        raise ValueError(f"{cell} may have a decimal comma or a thousands separator; save it with neither")
    return float(cell.replace(",", "."))


def _are_fractions(rows: Iterable[Row], columns: tuple[str, ...]) -> bool:
    """Whether every number is at most about 1, as in Open Images."""
    for row in rows:
        with suppress(ValueError):
            if max(_numbers(row, columns)) > 1.5:
                return False
    return True


def _open_images_names(tree: Tree) -> dict[str, str]:
    """From ids such as /m/01yrx, by the class descriptions that come with the set."""
    files = [file for file in tree.files(tree.root, ".csv") if re.search(r"class.?desc|^classes", file.name.lower())]
    return {row[0]: row[1] for file in files for row in csv.reader(io.StringIO(read_text(file))) if len(row) == 2}
