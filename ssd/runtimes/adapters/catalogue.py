"""Adapters and class lists by name."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from ssd.config.adapter import Adapter, Names
from ssd.config.commands import CONFIG_DIR, group_options
from ssd.config.files import merge, read_settings
from ssd.config.schema import check
from ssd.core import class_lists
from ssd.errors import SsdError

BARE = "bare"

_CLASS_LISTS = {
    "coco": class_lists.coco_classes,
    "coco_ids": class_lists.coco_classes_by_id,
    "openimages": class_lists.open_images_classes,
    "voc": class_lists.voc_classes,
}


def as_adapter(given: Adapter | str | Path | Mapping[str, Any] | None) -> Adapter | None:
    """From a shipped adapter's name, a YAML file, or its settings."""
    if given is None or isinstance(given, Adapter):
        return given
    if isinstance(given, Mapping):
        return _checked(given, "adapter")
    if given in group_options("adapter"):
        given = CONFIG_DIR / "adapter" / f"{given}.yaml"
    if not str(given).lower().endswith((".yaml", ".yml")):
        raise SsdError(f"no adapter named {given!r}: give a YAML file, or one of {', '.join(group_options('adapter'))}")
    path = Path(given).expanduser()
    return _checked({"name": path.stem} | read_settings(path), path)


def shipped(changes: Adapter | None) -> dict[str, Adapter]:
    """Each shipped adapter, under the user's `changes`."""
    overlay = msgspec.to_builtins(changes) if changes else {}
    files = {name: CONFIG_DIR / "adapter" / f"{name}.yaml" for name in group_options("adapter")}
    return {name: _checked(merge(read_settings(file), overlay), file) for name, file in files.items()}


def class_names(given: Names) -> tuple[str | None, ...]:
    """A name for each label, or None for a label that is no class."""
    names: Any = given
    if given in _CLASS_LISTS:
        names = _CLASS_LISTS[str(given)]()
    elif isinstance(given, str):
        try:
            names = Path(given).expanduser().read_text("utf-8-sig").rstrip().splitlines()
        except (OSError, UnicodeError) as error:
            known = ", ".join(_CLASS_LISTS)
            raise SsdError(f"adapter.classes is a list, a UTF-8 text file, or one of {known}: {error}") from error
    if not names:
        raise SsdError(f"adapter.classes={given} names no class")
    texts = ("" if name is None else str(name).strip() for name in names)
    return tuple(None if text in ("", class_lists.NO_CLASS, "background", "__background__") else text for text in texts)


def _checked(settings: Mapping[str, Any], source: Path | str) -> Adapter:
    try:
        adapter: Adapter = check(dict(settings), Adapter)
    except SsdError as error:
        raise SsdError(f"{source}: {error}") from error
    return adapter
