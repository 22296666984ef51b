"""Adapters and class lists by name."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ssd.config.adapter import Adapter, AdapterSettings, Names
from ssd.config.commands import CONFIG_DIR, group_options
from ssd.config.files import read_settings
from ssd.config.schema import check
from ssd.core import class_lists
from ssd.core.spec import Record
from ssd.errors import SsdError

BARE = "bare"

_CLASS_LISTS = {
    "coco": class_lists.coco_classes,
    "coco_ids": class_lists.coco_classes_by_id,
    "openimages": class_lists.open_images_classes,
    "voc": class_lists.voc_classes,
}


class _Holder(Record, frozen=True):
    """So that an error names a setting as the user types it."""

    adapter: Adapter


def as_settings(given: str | Path | Mapping[str, Any] | None) -> AdapterSettings | None:
    """From a shipped adapter's name, a YAML file, or the settings themselves."""
    if given is None or isinstance(given, Mapping):
        return None if given is None else dict(given)
    if given in group_options("adapter"):
        return {"name": given}
    if not str(given).lower().endswith((".yaml", ".yml")):
        raise SsdError(f"no adapter named {given!r}: give a YAML file, or one of {', '.join(group_options('adapter'))}")
    path = Path(given).expanduser()
    return {"name": path.stem} | read_settings(path)


def shipped(name: str) -> AdapterSettings:
    return read_settings(CONFIG_DIR / "adapter" / f"{name}.yaml")


def checked(settings: AdapterSettings) -> Adapter:
    holder: _Holder = check({"adapter": settings}, _Holder)
    return holder.adapter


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
