"""From what the user gave to a checked config, through Hydra."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.singleton import Singleton
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ssd.config.commands import COMMANDS, CONFIG_DIR, Command, group_options
from ssd.config.files import Tree, flatten, merge, nest, read_settings, select
from ssd.config.overrides import as_meant, for_hydra, literal, split_override
from ssd.config.schema import check, explain_unknown, field_types, is_sequence, mentions
from ssd.core.code import STORED_KEY, Code, search_current_folder
from ssd.errors import SsdError

VALUES_GROUP = "values"  # the config group through which Hydra gets a --config file or the API's keywords
_SLOT_KEY = "slot"  # of an object that waits outside the config
_SAFE_RESOLVERS = ("now", "hydra")


@dataclass(frozen=True)
class Request:
    """All that decides a config besides the overrides."""

    command: Command
    values: Tree = field(default_factory=dict)  # they win over an experiment, and the overrides win over them
    objects: list[Any] = field(default_factory=list)  # the user's code, to which `values` refers by position
    config_name: str | None = None
    config_path: Path | None = None  # in place of the command's own folder of configs
    config_dir: Path | None = None  # searched after it

    @classmethod
    def of(cls, command: Command, values: Mapping[str, Any], **places: Any) -> "Request":
        """`values` may be nested or have dotted keys, and may hold paths and objects."""
        objects: list[Any] = []
        tree = _as_node(nest(values), objects)
        return cls(command, tree, objects, **places)

    def hydra_overrides(self, overrides: Sequence[str], sweeps: bool = False) -> list[str]:
        """`overrides` as Hydra must get them. It registers `values` with Hydra."""
        overrides, values = _with_adapter([word for word in overrides if word != "model=null"], self.values)
        words = [for_hydra(word, field_types(self.command.schema), sweeps) for word in overrides]
        architecture = select(values, "model.architecture")
        if architecture and any(split_override(word)[0] == "model" for word in words):
            del values["model"]  # a whole model, which the overrides replace
        elif architecture in group_options("model"):
            words.insert(0, f"model={architecture}")  # or its options would join another model's
        if values:
            ConfigStore.instance().store(group=VALUES_GROUP, name="given", node=values, package="_global_")
            words.append(f"+{VALUES_GROUP}=given")
        if folders := self.search_path()[1:]:
            listed = ",".join(f"'file://{folder}'" for folder in folders)
            words.append(f"hydra.searchpath=[{listed}]")
        return words

    def search_path(self) -> list[Path]:
        """The first holds the primary config."""
        folders = [self.config_path or self.command.config_dir, CONFIG_DIR, self.config_dir]
        if self.config_dir and self.config_name and (self.config_dir / self.config_name).with_suffix(".yaml").exists():
            folders.insert(0, self.config_dir)
        return list(dict.fromkeys(folder for folder in folders if folder))

    def compose(self, words: Sequence[str]) -> DictConfig:
        """With Hydra's own node. `words` come from `hydra_overrides`."""
        with _own_hydra(), hydra.initialize_config_dir(str(self.search_path()[0]), self.command.name, "1.3"):
            return hydra.compose(self.config_name or self.command.name, list(words), return_hydra_config=True)

    def finish(self, composed: DictConfig, words: Sequence[str]) -> Any:
        """Resolve and check what Hydra composed from `words`."""
        job = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
        tree: Any = OmegaConf.to_container(job, resolve=True, throw_on_missing=True)
        keys = [split_override(word)[0] for word in words if not re.match(rf"[+~]*(hydra\b|{VALUES_GROUP}=)", word)]
        if tree.get("resume"):
            tree = self._resumed(Path(tree["resume"]).expanduser(), tree, keys)
        elif tree.get("weights") and "resume" in tree:
            tree["model"]["given"] = self._model_keys_given(words)
        tree = _with_code(tree, self.objects)
        for key, hint in field_types(self.command.schema).items():
            if mentions(hint, Path) and is_sequence(hint) and isinstance(select(tree, key), str):
                tree = merge(tree, nest({key: [select(tree, key)]}))
        return check(tree, self.command.schema)

    @contextmanager
    def explained(self, words: Sequence[str]) -> Iterator[None]:
        """Turn Hydra's errors into one line."""
        try:
            yield
        except MissingConfigException as error:
            group, _, name = (error.missing_cfg_file or "").rpartition("/")
            choices = f": choose from {', '.join(error.options)}" if error.options else ""
            raise SsdError(f"no {group or 'config'} named {name!r}{choices}") from error
        except (HydraException, OmegaConfBaseException) as error:
            if unknown := re.match(r"Could not override '([^']+)'", str(error)):
                raise SsdError(explain_unknown(unknown[1], field_types(self.command.schema))) from error
            reason = " ".join(str(error.__cause__ or error).partition("\n    full_key")[0].split()[:40])
            raise SsdError(f"cannot apply {' '.join(words) or 'the settings'}: {reason}") from error

    def _resumed(self, run: Path, tree: Tree, keys: list[str]) -> Tree:
        """The run's stored settings, under what this command gives, so that a change can be named."""
        if not (run / "config.yaml").is_file():
            raise SsdError(f"resume={run} is not a run's folder: it has no config.yaml")
        stored = read_settings(run / "config.yaml")
        _refuse_targets(stored, run / "config.yaml")
        given = nest({"name" if key == "experiment" else key: None for key in keys})
        return _overlay(tree | stored, tree, merge(self.values, given))

    def _model_keys_given(self, words: Sequence[str]) -> list[str]:
        """The model's settings that the user gave in any way, found by composing them with no model underneath."""
        ConfigStore.instance().store(group="model", name="unset", node={})
        if (stored := select(self.values, "model.given")) is not None:  # a run's whole config, which gives every key
            typed = (split_override(word)[0] for word in words)
            return sorted({*stored, *(key.removeprefix("model.") for key in typed if key.startswith("model."))})
        kept = [word for word in words if not re.match(r"model=|~model\.", word)]
        added = [re.sub(r"^\+*model\.", "++model.", word) for word in kept]
        model: Any = OmegaConf.to_container(self.compose([*added, "model=unset"]).model)
        return sorted(flatten(model))


def compose(command: str, overrides: Sequence[str] = (), values: Mapping[str, Any] | None = None) -> Any:
    """The config of `command`: its YAML defaults, then `values`, then Hydra-style `overrides`."""
    request = Request.of(COMMANDS[command], values or {})
    with request.explained(overrides):
        words = request.hydra_overrides(overrides)
        return request.finish(request.compose(words), words)


def with_file(request: Request, path: Path) -> Request:
    """Add a `--config` file. It may come from anyone, so it can refer to other settings and to nothing else."""
    tree = read_settings(path)
    _refuse_targets(tree, path)
    node = _as_node(nest(tree), [])
    for name in re.findall(r"(?<!\\)\$\{\s*([^:{}]+?|[^:]*\}\s*):", "\n".join(map(str, flatten(node).values()))):
        if name not in _SAFE_RESOLVERS:
            raise SsdError(f"{path} uses the resolver {name}, and a --config file is plain data; {_USE_HYDRA}")
    return replace(request, values=merge(node, request.values))


def _with_adapter(overrides: Sequence[str], values: Tree) -> tuple[list[str], Tree]:
    """The choice of adapter as one from Hydra's group, which each file of the user's own joins."""
    words = [word for word in overrides if not word.startswith("adapter=")]
    typed = [split_override(word)[1] for word in overrides if word.startswith("adapter=")]
    choice = typed[-1] if typed else values.get("adapter")
    if not isinstance(choice, str):
        return words, dict(values)
    values = {key: value for key, value in values.items() if key != "adapter"}
    if choice == "null":
        return words, values
    choices = [choice] if Path(choice).is_file() else choice.split(",")
    return [f"adapter={','.join(map(_adapter_option, choices))}", *words], values


def _adapter_option(choice: str) -> str:
    if not choice.lower().endswith((".yaml", ".yml")):
        return choice
    path = Path(choice).expanduser()
    settings = {"name": path.stem} | read_settings(path)
    if "${" in str(settings):
        raise SsdError(f"{path} is plain data, and cannot use ${{...}}")
    _refuse_targets(settings, path)
    option = "file_" + re.sub(r"[^A-Za-z0-9]", "_", choice)
    ConfigStore.instance().store(group="adapter", name=option, node=settings)
    return option


_USE_HYDRA = "give that on the command line, or in an experiment file under --config-dir"


def _refuse_targets(tree: Any, path: Path) -> None:
    if isinstance(tree, dict) and "_target_" in tree:
        raise SsdError(f"{path} names the code {tree['_target_']}, and this file imports nothing; {_USE_HYDRA}")
    if isinstance(tree, dict | list):
        for member in tree.values() if isinstance(tree, dict) else tree:
            _refuse_targets(member, path)


@contextmanager
def _own_hydra() -> Iterator[None]:
    """Set aside any running Hydra application, ours or the caller's, for the length of the block."""
    running = Singleton._instances.pop(GlobalHydra, None)
    try:
        yield
    finally:
        if running is not None:
            Singleton._instances[GlobalHydra] = running


def _as_node(value: Any, objects: list[Any]) -> Any:
    """`value` as plain data for Hydra. Any other object moves to `objects`, and leaves its position."""
    if isinstance(value, DictConfig):
        value = OmegaConf.to_container(value, resolve=True)
    if isinstance(value, Mapping):
        return {key: _as_node(member, objects) for key, member in value.items()}
    if isinstance(value, Path):
        return literal(str(value))
    if isinstance(value, str):
        return as_meant(str(value)) if "${" in value else str(value)
    if isinstance(value, Sequence):
        return [_as_node(member, objects) for member in value]
    if value is None or isinstance(value, bool | int | float):
        return value
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        return value.tolist()
    if hasattr(value, "isoformat"):  # YAML reads 2024-05-01 as a date
        return str(value)
    objects.append(value)
    return {STORED_KEY: Code.of(value).name, _SLOT_KEY: len(objects) - 1}


def _with_code(value: Any, objects: Sequence[Any]) -> Any:
    """Replace each node that stands for the user's code with a `Code`. Nothing is imported yet."""
    if isinstance(value, list):
        return [_with_code(member, objects) for member in value]
    if not isinstance(value, dict):
        return value
    arguments = {key: member for key, member in value.items() if key not in ("_target_", STORED_KEY)}
    if "_target_" in value:
        return Code(str(value["_target_"]), arguments, partial(_instantiate, str(value["_target_"]), arguments))
    if STORED_KEY in value and _SLOT_KEY in value and objects:
        return Code.of(objects[value[_SLOT_KEY]])
    if STORED_KEY in value:
        return Code(str(value[STORED_KEY]), arguments)
    return {key: _with_code(member, objects) for key, member in value.items()}


def _instantiate(target: str, arguments: Mapping[str, Any], called: bool) -> Any:
    search_current_folder()
    try:
        return hydra.utils.instantiate({"_target_": target, "_partial_": not called, **arguments}, _convert_="all")
    except HydraException as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise SsdError(f"cannot load _target_ {target}: {type(cause).__name__}: {cause}") from error


def _overlay(base: Any, source: Any, shape: Any) -> Any:
    """`base`, with the values that `source` has at the leaves of `shape`."""
    if not all(isinstance(each, dict) for each in (base, source, shape)):
        return source
    return base | {key: _overlay(base.get(key), source.get(key), below) for key, below in shape.items()}
