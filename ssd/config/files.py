"""YAML files of settings, read as plain data."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from ssd.config.migration import upgrade
from ssd.errors import SsdError

Tree = dict[str, Any]  # nested settings
Settings = dict[str, Any]  # dotted key -> value


class _SettingsLoader(yaml.SafeLoader):
    """Reads `1e-3` as a number, as Hydra does; YAML 1.1 wants a point in it."""


_SettingsLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"-?[\d.]+e[-+]?\d+$"), list("-.0123456789")
)


def read_settings(path: Path) -> Tree:
    try:
        tree = yaml.load(path.read_bytes(), _SettingsLoader)
    except (OSError, yaml.YAMLError) as error:
        raise SsdError(f"cannot read settings from {path}: {' '.join(str(error).split())}") from error
    if not isinstance(tree, dict):
        raise SsdError(f"{path} does not hold `key: value` settings")
    upgrade(tree, path.parent)
    return tree


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Settings:
    flat: Settings = {}
    for key, value in tree.items():
        if isinstance(value, Mapping) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def nest(settings: Mapping[str, Any]) -> Tree:
    """Expand the dotted keys of the top level. Deeper keys may be class names, which can hold dots."""
    tree: Tree = {}
    for key, value in settings.items():
        for part in reversed(str(key).split(".")):
            value = {part: value}
        tree = merge(tree, value)
    return tree


def merge(base: Any, overlay: Any) -> Any:
    """`overlay` on top of `base`, where both are mappings key by key. Neither is changed."""
    if not (isinstance(base, Mapping) and isinstance(overlay, Mapping)):
        return overlay
    return {**base, **{key: merge(base.get(key), value) for key, value in overlay.items()}}


def select(tree: Any, key: str) -> Any:
    """The value at a dotted key, or None."""
    for part in key.split("."):
        tree = tree.get(part) if isinstance(tree, Mapping) else None
    return tree
