"""The commands: where each keeps its defaults, its schema and its work."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the configs inside the package; a checkout keeps them at the top level.
CONFIG_DIR = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

_STAGES = ("train", "evaluate", "export", "benchmark")


@dataclass(frozen=True)
class Command:
    name: str
    schema_module: str
    work_module: str  # with `run(config)`, and perhaps `objective(result)` for sweeps
    config_dir: Path = CONFIG_DIR  # which holds NAME.yaml

    @property
    def schema(self) -> Any:
        """For `check_data`, the class `CheckDataConfig`."""
        return getattr(import_module(self.schema_module), self.name.title().replace("_", "") + "Config")

    def work(self) -> ModuleType:
        """Imports the heavy libraries."""
        return import_module(self.work_module)


COMMANDS = {
    name: Command(name, f"ssd.config.{name}", f"ssd.stages.{name}" if name in _STAGES else f"ssd.cli.{name}")
    for name in sorted(file.stem for file in CONFIG_DIR.glob("*.yaml"))
}


def group_options(group: str) -> list[str]:
    """The shipped files of a config group."""
    return sorted(file.stem for file in (CONFIG_DIR / group).glob("*.yaml"))
