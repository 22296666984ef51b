"""The commands as functions, for scripts and notebooks. Each takes the settings that its command does."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ssd.config.commands import COMMANDS, group_options
from ssd.config.compose import compose

if TYPE_CHECKING:
    from ssd.benchmark.results import Results
    from ssd.evaluation.metrics import Metrics
    from ssd.export.results import ExportResult

PathLike = str | Path
Data = PathLike | Sequence[PathLike] | None  # a folder, or several to join


def train(data: Data = None, *overrides: str, experiment: str | None = None, **settings: Any) -> Path:
    """Run `train.py` and return the run's folder: `train("photos", "train.epochs=5", seed=1)`.

    Your own code goes in as objects: `augment=[...]`, `loss=`, `backbone=`, `reader=` and `callbacks=[...]`.
    """
    chosen = [f"+experiment={experiment}"] if experiment else []
    if callable(settings.get("loss")):
        settings["loss.criterion"] = settings.pop("loss")
    if "backbone" in settings:
        settings["model.backbone"] = settings.pop("backbone")
    return _call("train", data, (*chosen, *overrides), settings)


def evaluate(weights: PathLike | None = None, data: Data = None, *overrides: str, **settings: Any) -> "Metrics":
    return _call("evaluate", data, overrides, {"weights": weights, **settings})


def export(weights: PathLike, data: Data = None, *overrides: str, **settings: Any) -> "ExportResult":
    return _call("export", data, overrides, {"weights": weights, **settings})


def benchmark(weights: PathLike | None = None, data: Data = None, *overrides: str, **settings: Any) -> "Results":
    return _call("benchmark", data, overrides, {"weights": weights, **settings})


def _call(command: str, data: Data, overrides: tuple[str, ...], settings: dict[str, Any]) -> Any:
    """A name for a config group, as in `model="ssdlite320"`, picks that group's file."""
    groups = [key for key, value in settings.items() if isinstance(value, str) and group_options(key)]
    choices = [f"{key}={settings[key]}" for key in groups]
    values = {"data.reader" if key == "reader" else key: value for key, value in settings.items() if key not in groups}
    if data is not None:
        values["data.root"] = data
    return COMMANDS[command].work().run(compose(command, [*choices, *overrides], values))
