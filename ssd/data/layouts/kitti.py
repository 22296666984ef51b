"""KITTI: a .txt file per image, with a class name and fourteen numbers on each line."""

import re
from pathlib import Path

from ssd.config.data import DataSettings
from ssd.data.layouts import entries
from ssd.data.layouts.entries import Entry, Format
from ssd.data.layouts.records import Readers
from ssd.data.tree import Tree, head_of, read_lines

LOOKS_FOR = "a .txt file per image, with a name and 14 numbers on each line"
OVERRIDES = ("/",)

_ROW = re.compile(rb"\s*[^\s\d:.-][^:\n]*?([ \t]+[-+]?[\d.]+([eE][-+]?\d+)?){14,15}[ \t\r]*(\n|$)")
_NUMBERS = 14  # and perhaps a score
_CORNERS = slice(3, 7)  # among the numbers, after truncation, occlusion and the angle


def find(tree: Tree, settings: DataSettings) -> Readers:
    folders = {file.parent for file in tree.recognised(".txt", is_kitti)}

    def recognises(file: Path) -> bool:
        """An empty file beside the others is a background image."""
        return file.parent in folders and (is_kitti(file) or not head_of(file).strip())

    return entries.find(tree, settings, Format(".txt", recognises, _parse, True)) if folders else {}


def is_kitti(file: Path) -> bool:
    return bool(_ROW.match(head_of(file, 512)))


def _parse(file: Path) -> list[Entry]:
    entry = Entry(file.stem)
    for number, line in enumerate(read_lines(file), start=1):
        name = re.match(r"\s*(.*?)(?=\s+[-+]?[\d.]+(\s|$)|\s*$)", line)
        assert name
        if name[1] and name[1] != "DontCare":  # which marks a region with objects too far away to label
            with entry.record(f"{file.name}, line {number},"):
                numbers = line[name.end() :].split()
                if len(numbers) < _NUMBERS:
                    raise ValueError(f"it has {len(numbers)} numbers, not {_NUMBERS}")
                entry.add(name[1], map(float, numbers[_CORNERS]))
    return [entry]
