"""Label Studio's own exports, JSON and JSON-MIN: a list of tasks, with coordinates in percent."""

import json
import re
from pathlib import Path
from typing import Any

from ssd.config.data import DataSettings
from ssd.core.media import IMAGE_SUFFIXES
from ssd.data.layouts import entries
from ssd.data.layouts.entries import Entry, Format
from ssd.data.layouts.records import Readers, enclosing, enclosing_turned, stated_size
from ssd.data.tree import Tree, head_of, read_text
from ssd.errors import SsdError

LOOKS_FOR = "a .json list of tasks, with rectanglelabels"
OVERRIDES = (".json",)

_HEAD_BYTES = 1 << 20  # the first tasks may have no box
_LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels")
_SHAPE_TYPES = re.compile(rb'"(rectangle|polygon|ellipse)(labels)?"')

Task = dict[str, Any]


def find(tree: Tree, settings: DataSettings) -> Readers:
    return entries.find(tree, settings, Format(".json", is_label_studio, _parse))


def is_label_studio(file: Path) -> bool:
    if not head_of(file, 64).lstrip().startswith(b"["):
        return False
    head = head_of(file, _HEAD_BYTES)
    return bool(_SHAPE_TYPES.search(head)) and (b'"original_width"' in head or b'"from_name"' in head)


def _parse(file: Path) -> list[Entry]:
    try:
        return _one_for_each_image([_entry(task) for task in json.loads(read_text(file))])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise SsdError(f"{file} is not a Label Studio export: {error}") from error


def _one_for_each_image(found: list[Entry]) -> list[Entry]:
    """JSON-MIN repeats a task for each person who labelled it. The last stands."""
    return list({entry.image: entry for entry in sorted(found, key=lambda entry: entry.labelled)}.values())


def _entry(task: Task) -> Entry:
    fields = task.get("data", task)
    texts = [value for value in fields.values() if isinstance(value, str)]
    image = next((text for text in texts if any(suffix in text.lower() for suffix in IMAGE_SUFFIXES)), None)
    entry = Entry(image or fields["image"])
    regions = _regions(task) if "data" in task else _flat_regions(task)
    entry.labelled = regions is not None
    for number, region in enumerate(regions or (), start=1):
        with entry.record(f"region {number} of task {task.get('id')}"):
            entry.size = entry.size or stated_size(region.get("original_width"), region.get("original_height"))
            names = next((region[key] for key in _LABEL_KEYS if region.get(key)), [None])
            entry.add(names[0], _box(region), relative=True)
    return entry


def _regions(task: Task) -> list[Task] | None:
    """Those of the ground truth, or else of the last annotation. None if the task is not done."""
    done = [each for each in task.get("annotations") or task.get("completions") or () if not each.get("was_cancelled")]
    if not done:
        return None
    chosen = next((each for each in done if each.get("ground_truth")), done[-1])
    regions: dict[object, Task] = {}  # a shape and its label may be two results with one id
    for number, result in enumerate(chosen.get("result", ())):
        if "value" in result:
            regions.setdefault(result.get("id", number), {}).update(result, **result["value"])
    return list(filter(_has_area, regions.values()))


def _flat_regions(task: Task) -> list[Task] | None:
    lists = [value for value in task.values() if isinstance(value, list)]
    regions = [region for value in lists for region in value if isinstance(region, dict) and _has_area(region)]
    return regions if regions or task.get("annotation_id") else None


def _has_area(region: Task) -> bool:
    return "height" in region or "points" in region or "radiusX" in region


def _box(region: Task) -> list[float]:
    """Corners as fractions. A rectangle turns about its first corner, and in pixels, which need not be square."""
    if "points" in region:
        return [side / 100 for side in enclosing(region["points"])]
    aspect = (region.get("original_width") or 1) / (region.get("original_height") or 1)
    x, y = region["x"] * aspect, region["y"]
    if "radiusX" in region:
        box = [
            x - region["radiusX"] * aspect,
            y - region["radiusY"],
            x + region["radiusX"] * aspect,
            y + region["radiusY"],
        ]
    else:
        box = [x, y, x + region["width"] * aspect, y + region["height"]]
    left, top, right, bottom = enclosing_turned(box, region.get("rotation") or 0, (x, y))
    return [left / aspect / 100, top / 100, right / aspect / 100, bottom / 100]
