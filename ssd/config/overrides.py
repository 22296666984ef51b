"""`key=value` words as people type them, rewritten so that Hydra's grammar reads them as they were meant."""

import re
from collections.abc import Mapping
from os.path import lexists
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString, ValueType

from ssd.config.schema import is_sequence, mentions
from ssd.core.code import Code
from ssd.errors import SsdError

_HYDRA_PATHS = ("hydra.run.dir", "hydra.sweep.dir")
_OPEN_MAPPINGS = ("data.classes", "min_score", "system")  # whose keys are the user's own, such as class names
_TEXTS = ("source",)  # a path, a glob, a camera's number or a URL


def split_override(override: str) -> tuple[str, str]:
    key, equals, text = override.partition("=")
    if not equals and not key.startswith("~"):
        raise SsdError(f"expected key=value, got {override!r}")
    return key.lstrip("+~"), text


def for_hydra(override: str, known: Mapping[str, Any], sweeps: bool) -> str:
    """Quote paths, since the grammar rejects many real ones, and let keys be added where any key may go."""
    key, text = split_override(override)
    if override.startswith("~"):
        return override
    if key in (*_HYDRA_PATHS, *_TEXTS) or mentions(known.get(key), Path):
        choices = _split(text) if sweeps and not _exists(text) else [text]
        paths = (_path_value(choice, is_sequence(known.get(key))) for choice in choices)
        return f"{override.partition('=')[0]}={','.join(paths)}"
    if key.startswith("adapter."):  # an adapter's file gives only the settings that it needs
        is_file = key == "adapter.classes" and _exists(text)
        return f"++{key}={quoted(literal(text)) if is_file else text}"
    open_keys = [*_OPEN_MAPPINGS, *(name for name, hint in known.items() if hint == Code | None)]
    if any(f"{key}.".startswith(f"{name}.") for name in open_keys):
        return f"++{key}={text}"
    return override


def swept_values(override: str) -> list[str] | None:
    """Each override that a sweep stands for, or None if it is no sweep. A glob or a continuous range lists none."""
    parsed = OverridesParser.create().parse_override(override)
    if not parsed.is_sweep_override():
        return None
    if parsed.is_interval_sweep() or parsed.value_type is ValueType.GLOB_CHOICE_SWEEP:
        return []
    return [f"{override.partition('=')[0]}={value}" for value in parsed.sweep_string_iterator()]


def literal(text: str) -> str:
    """`text`, escaped so that nothing in it is interpolated."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def as_meant(path: str) -> str:
    """A path that exists is taken as typed. In any other, `${...}` is interpolated."""
    return literal(path) if _exists(path) else path


def _path_value(text: str, may_be_list: bool) -> str:
    if text == "null":
        return text
    if may_be_list and re.fullmatch(r"\[.*\]", text) and not _exists(text):
        return f"[{','.join(_path_value(item, False) for item in _split(text[1:-1]))}]"
    return quoted(as_meant(re.sub(r"""^(['"])(.*)\1$""", r"\2", text)))


def _split(text: str) -> list[str]:
    """At commas outside quotes, brackets and interpolations."""
    items = re.findall(r"""(?:^|(?<=,))\s*((?:'[^']*'|"[^"]*"|\[[^]]*\]|\$\{[^}]*\}|[^,])+)""", text)
    return [item.strip() for item in items] or [text]


def _exists(path: str) -> bool:
    return lexists(Path(path).expanduser())
