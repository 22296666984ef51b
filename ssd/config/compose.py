"""From `key=value` words to a checked config, through Hydra."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import reduce
from pathlib import Path
from typing import Any, get_args, get_type_hints

import hydra
import msgspec
import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ssd.config.commands import COMMANDS, CONFIG_DIR, Command, group_options
from ssd.config.migration import upgrade
from ssd.errors import SsdError

Settings = dict[str, Any]  # dotted key -> value


class _SettingsLoader(yaml.SafeLoader):
    """Reads `1e-3` as a number, as Hydra does; YAML 1.1 wants a point in it."""


_SettingsLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"-?[\d.]+e[-+]?\d+$"), list("-.0123456789")
)


def lookup(command: Any) -> Command:
    return COMMANDS.get(command, command)


def schema_of(command: Any) -> Any:
    return lookup(command).schema


def compose(command: str, overrides: Sequence[str] = (), values: Mapping[str, Any] | None = None) -> Any:
    """The config of `command`: its YAML defaults, then `values`, then Hydra-style `overrides`.

    `values`, nested or with dotted keys, is taken literally: nothing in it is resolved or imported.
    So are paths among the overrides, since Hydra's grammar rejects many real file names.
    """
    schema = schema_of(command)
    known = dict(_field_types(schema))
    literal = flatten(values or {})
    words = []
    for override in overrides:
        key, text = split_override(override)
        literal = {name: value for name, value in literal.items() if not f"{name}.".startswith(f"{key}.")}
        if _is_path(known.get(key)):
            literal[key] = None if text == "null" else re.sub(r"""^(['"])(.*)\1$""", r"\2", text)
        else:
            words.append(override)
    if literal.get("model.architecture") in group_options("model"):  # or its options would join another model's
        words.insert(0, f"model={literal['model.architecture']}")
    tree = _compose_with_hydra(command, words, known)
    if literal.get("resume"):
        tree = _resumed(Path(literal["resume"]).expanduser(), tree, [split_override(word)[0] for word in words])
    for key, value in literal.items():
        _assign(tree, key, value)
    try:
        return msgspec.convert(tree, schema, dec_hook=_to_path)
    except msgspec.ValidationError as error:
        raise SsdError(_explain_invalid(str(error), known)) from error


def sweep(command: str, overrides: Sequence[str]) -> list[list[str]]:
    """Hydra's `--multirun`: one list of overrides for each combination of the swept values."""
    known = dict(_field_types(schema_of(command)))
    choices = []
    for override in overrides:
        key, text = split_override(override)
        if _is_path(known.get(key)):
            texts = [text] if Path(text).exists() else text.split(",")
        else:
            try:
                parsed = OverridesParser.create().parse_override(override)
            except HydraException as error:
                raise SsdError(f"cannot read {override}") from error
            texts = list(parsed.sweep_string_iterator()) if parsed.is_sweep_override() else [text]
        choices.append([f"{override.partition('=')[0]}={choice}" for choice in texts])
    return [list(combination) for combination in itertools.product(*choices)]


def read_settings(path: Path) -> Settings:
    """A YAML file of settings, as plain data."""
    try:
        tree = yaml.load(path.read_bytes(), _SettingsLoader)
    except (OSError, yaml.YAMLError) as error:
        raise SsdError(f"cannot read settings from {path}: {' '.join(str(error).split())}") from error
    if not isinstance(tree, dict):
        raise SsdError(f"{path} does not hold `key: value` settings")
    upgrade(tree)
    return tree


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Settings:
    flat: Settings = {}
    for key, value in tree.items():
        if isinstance(value, Mapping) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def split_override(override: str) -> tuple[str, str]:
    key, equals, text = override.partition("=")
    if not equals and not key.startswith("~"):
        raise SsdError(f"expected key=value, got {override!r}")
    return key.lstrip("+~"), text


def _compose_with_hydra(command: str, words: list[str], known: Mapping[str, Any]) -> dict[str, Any]:
    try:
        with hydra.initialize_config_dir(str(lookup(command).config_dir), version_base="1.3"):
            tree: Any = OmegaConf.to_container(
                hydra.compose(lookup(command).name, [*words, f"hydra.searchpath=[file://{CONFIG_DIR}]"]), resolve=True
            )
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        raise SsdError(f"no {group} named {name!r}: choose from {', '.join(group_options(group))}") from error
    except (HydraException, OmegaConfBaseException) as error:
        if unknown := re.match(r"Could not override '([^']+)'", str(error)):
            raise SsdError(_explain_unknown(unknown[1], known)) from error
        reason = str(error).splitlines()[0]
        raise SsdError(f"cannot apply {' '.join(words)}: {reason}") from error
    return tree


def _resumed(run: Path, tree: dict[str, Any], overridden: list[str]) -> dict[str, Any]:
    """The run's saved settings, with what the command overrides on top, so that a change can be named."""
    if not (run / "config.yaml").is_file():
        raise SsdError(f"resume={run} is not a run's folder: it has no config.yaml")
    saved = {**tree, **read_settings(run / "config.yaml")}
    for key in overridden:
        key = "name" if key == "experiment" else key
        _assign(saved, key, reduce(lambda branch, part: branch.get(part, {}), key.split("."), tree))
    return saved


def _field_types(schema: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, hint in get_type_hints(schema).items():
        yield prefix + name, hint
        for option in (hint, *get_args(hint)):
            if isinstance(option, type) and issubclass(option, msgspec.Struct):
                yield from _field_types(option, f"{prefix}{name}.")


def _is_path(hint: Any) -> bool:
    return hint in (Path, Path | None)


def _to_path(kind: type, value: Any) -> Path:
    if not isinstance(value, str | Path) or not value:
        raise ValueError("Expected a path")
    return Path(value).expanduser()


def _assign(tree: dict[str, Any], key: str, value: Any) -> None:
    *parents, leaf = key.split(".")
    for parent in parents:
        if not isinstance(tree.get(parent), dict):
            tree[parent] = {}
        tree = tree[parent]
    tree[leaf] = value


def _explain_invalid(message: str, known: Mapping[str, Any]) -> str:
    reason, _, where = message.partition(" - at `$.")
    key = where.rstrip("`")
    if unknown := re.match(r"Object contains unknown field `(.+)`", reason):
        return _explain_unknown(f"{key}.{unknown[1]}".lstrip("."), known)
    if missing := re.match(r"Object missing required field `(.+)`", reason):
        return f"{f'{key}.{missing[1]}'.lstrip('.')} must be set"
    if choices := re.findall(r"Literal\[(.+?)\]", str(known.get(key.partition("[")[0]))):
        reason += f"; choose from {choices[0]}"
    return f"{key}: {reason}" if key else reason


def _explain_unknown(key: str, known: Mapping[str, Any]) -> str:
    if group_options(key):
        return f"write +{key}=NAME, with a plus sign"
    near = get_close_matches(key, known, n=1) or [name for name in known if name.endswith(f".{key}")]
    return f"unknown setting {key}" + (f": did you mean {near[0]}?" if near else "")
