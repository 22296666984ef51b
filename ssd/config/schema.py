"""Checking a tree of settings against a command's schema, with errors of one line."""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any, get_args, get_type_hints

import msgspec

from ssd.config.commands import group_options
from ssd.config.files import Tree
from ssd.core.code import Code
from ssd.errors import SsdError


@cache
def field_types(schema: Any) -> dict[str, Any]:
    """By dotted key."""
    return dict(_walk(schema, ""))


def mentions(hint: Any, kind: type) -> bool:
    """Whether an annotation is `kind`, or a union or container of it."""
    return hint is kind or any(mentions(argument, kind) for argument in get_args(hint))


def is_sequence(hint: Any) -> bool:
    return any(getattr(option, "__origin__", None) in (list, tuple) for option in (hint, *get_args(hint)))


def check(tree: Tree, schema: Any) -> Any:
    try:
        return msgspec.convert(tree, schema, dec_hook=_convert)
    except msgspec.ValidationError as error:
        raise SsdError(_explain_invalid(str(error), field_types(schema))) from error


def explain_unknown(key: str, known: Mapping[str, Any]) -> str:
    if group_options(key) or key == "experiment":
        return f"write +{key}=NAME, with a plus sign"
    if key in known:
        return f"this config has no {key} to replace: write +{key}=VALUE, with a plus sign"
    near = get_close_matches(key, known, n=1) or [name for name in known if name.endswith(f".{key}")]
    return f"unknown setting {key}" + (f": did you mean {near[0]}?" if near else "")


def _walk(schema: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    hints = get_type_hints(schema)
    for name in schema.__struct_fields__:
        hint = hints[name]
        yield prefix + name, hint
        for option in (hint, *get_args(hint)):
            if isinstance(option, type) and issubclass(option, msgspec.Struct):
                yield from _walk(option, f"{prefix}{name}.")


def _convert(kind: type, value: Any) -> Any:
    if kind is Code:
        if not isinstance(value, Code):
            raise ValueError("Expected {_target_: module.Name}")
        return value
    if not isinstance(value, str | Path) or not value:
        raise ValueError("Expected a path")
    return Path(value).expanduser()


def _explain_invalid(message: str, known: Mapping[str, Any]) -> str:
    reason, _, where = message.partition(" - at `$.")
    key = where.rstrip("`")
    if unknown := re.match(r"Object contains unknown field `(.+)`", reason):
        return explain_unknown(f"{key}.{unknown[1]}".lstrip("."), known)
    if missing := re.match(r"Object missing required field `(.+)`", reason):
        return f"{f'{key}.{missing[1]}'.lstrip('.')} must be set"
    if choices := re.findall(r"Literal\[(.+?)\]", str(known.get(key.partition("[")[0]))):
        reason += f"; choose from {choices[0]}"
    return f"{key}: {reason}" if key else reason
