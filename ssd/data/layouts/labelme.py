"""LabelMe's JSON: a file per image."""

import json
import math
from pathlib import Path
from typing import Any

from ssd.config.data import DataSettings
from ssd.core.media import IMAGE_SUFFIXES
from ssd.data.layouts import entries
from ssd.data.layouts.entries import Entry, Format
from ssd.data.layouts.records import Readers, enclosing, stated_size
from ssd.data.tree import Tree, fold, head_of, read_text, stem_of
from ssd.errors import SsdError

LOOKS_FOR = "a .json file per image, with shapes"
OVERRIDES = ("/",)

_NOT_OBJECTS = ("point", "points", "line", "linestrip")


def find(tree: Tree, settings: DataSettings) -> Readers:
    if not tree.holds(tree.root, ".json"):
        return {}
    stems = {fold(stem_of(name)) for _, names in tree.walk(tree.root) for name in names if _is_image(name)}
    return entries.find(tree, settings, Format(".json", is_labelme, lambda file: _parse(file, stems), True))


def is_labelme(file: Path) -> bool:
    head = head_of(file)
    return b'"shapes"' in head or b'"imagePath"' in head or b'"imageData"' in head


def _is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def _parse(file: Path, stems: set[str]) -> list[Entry]:
    """The image named like the file wins over `imagePath`, which goes stale when both are renamed."""
    try:
        document = json.loads(read_text(file))
        shapes = list(document["shapes"])
        size = stated_size(document.get("imageWidth"), document.get("imageHeight"))
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise SsdError(f"{file.name} is not a LabelMe file: {error}") from error
    stated = str(document.get("imagePath") or file.stem).replace("\\", "/")
    stale = fold(stem_of(stated)) != fold(file.stem) and fold(file.stem) in stems
    entry = Entry(file.stem if stale else stated, size)
    for number, shape in enumerate(shapes, start=1):
        with entry.record(f"shape {number} of {file.name}"):
            if shape.get("shape_type") not in _NOT_OBJECTS:
                entry.add(shape["label"], _box(shape))
    return [entry]


def _box(shape: dict[str, Any]) -> list[float]:
    """A rectangle's two corners come in the order in which they were drawn."""
    points = [(float(x), float(y)) for x, y in shape["points"]]
    if shape.get("shape_type") == "circle":
        (x, y), radius = points[0], math.dist(*points)
        return [x - radius, y - radius, x + radius, y + radius]
    return enclosing(points)
