"""CVAT's own XML, "CVAT for images"."""

from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import parse

from ssd.config.data import DataSettings
from ssd.data.layouts import entries
from ssd.data.layouts.entries import Entry, Format
from ssd.data.layouts.records import Readers, enclosing, enclosing_turned, stated_size
from ssd.data.tree import Tree, head_of, split_named
from ssd.errors import SsdError

LOOKS_FOR = "annotations.xml, with <annotations> at its top"
OVERRIDES = (".xml", "/")

_NOT_OBJECTS = ("tag", "points", "polyline", "skeleton")


def find(tree: Tree, settings: DataSettings) -> Readers:
    return entries.find(tree, settings, Format(".xml", is_cvat, _parse))


def is_cvat(file: Path) -> bool:
    return b"<annotations>" in head_of(file, 512)


def _parse(file: Path) -> list[Entry]:
    try:
        document = parse(file).getroot()
    except (ParseError, DefusedXmlException, OSError, LookupError, ValueError) as error:
        raise SsdError(f"cannot read {file}: {error}") from error
    assert document is not None
    if document.find("track") is not None:
        raise SsdError(f"{file} is in the format 'CVAT for video', which is not read: export 'CVAT for images'")
    return [_entry(image) for image in document.iter("image")]


def _entry(image: Element) -> Entry:
    name, subset = image.get("name", ""), image.get("subset")
    entry = Entry(f"{subset}/{name}" if subset else name, split=split_named(subset or ""))
    with entry.record("its size"):
        entry.size = stated_size(float(image.get("width", 0)), float(image.get("height", 0)))
    for number, shape in enumerate(image, start=1):
        if shape.tag not in _NOT_OBJECTS:
            with entry.record(f"<{shape.tag}> {number} of {name}"):
                entry.add(shape.get("label"), _box(shape))
    return entry


def _box(shape: Element) -> list[float]:
    def numbers(*names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names]

    degrees = float(shape.get("rotation", 0))
    if shape.tag == "box":
        return enclosing_turned(numbers("xtl", "ytl", "xbr", "ybr"), degrees)
    if shape.tag == "ellipse":
        x, y, x_radius, y_radius = numbers("cx", "cy", "rx", "ry")
        return enclosing_turned([x - x_radius, y - y_radius, x + x_radius, y + y_radius], degrees)
    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return [left, top, left + width, top + height]
    if shape.tag == "polygon":
        return enclosing(list(map(float, point.split(","))) for point in shape.attrib["points"].split(";"))
    raise ValueError("it is not a box, polygon, ellipse or mask")
