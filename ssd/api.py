"""The commands as functions, for scripts and notebooks. Each takes the settings that its command does."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ssd.config.compose import compose, group_options

if TYPE_CHECKING:
    from ssd.benchmark.results import Results
    from ssd.evaluation.metrics import Metrics
    from ssd.export.results import ExportResult

PathLike = str | Path


def train(data: PathLike | None = None, *overrides: str, experiment: str | None = None, **settings: Any) -> Path:
    """Run `train.py` and return the run's folder: `train("photos", "train.epochs=5", seed=1)`."""
    chosen = [f"+experiment={experiment}"] if experiment else []
    return _call("train", data, (*chosen, *overrides), settings)


def evaluate(
    weights: PathLike | None = None, data: PathLike | None = None, *overrides: str, **settings: Any
) -> "Metrics":
    return _call("evaluate", data, overrides, {"weights": weights, **settings})


def export(weights: PathLike, data: PathLike | None = None, *overrides: str, **settings: Any) -> "ExportResult":
    return _call("export", data, overrides, {"weights": weights, **settings})


def benchmark(
    weights: PathLike | None = None, data: PathLike | None = None, *overrides: str, **settings: Any
) -> "Results":
    return _call("benchmark", data, overrides, {"weights": weights, **settings})


def _call(command: str, data: PathLike | None, overrides: tuple[str, ...], settings: dict[str, Any]) -> Any:
    """A name for a config group, as in `model="ssdlite320"`, picks that group's file."""
    groups = [key for key, value in settings.items() if isinstance(value, str) and group_options(key)]
    choices = [f"{key}={settings.pop(key)}" for key in groups]
    values = settings | ({} if data is None else {"data.root": data})
    return import_module(f"ssd.stages.{command}").run(compose(command, [*choices, *overrides], values))
