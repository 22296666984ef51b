"""Callbacks for experiment trackers, each of which is an optional install."""

import json
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ssd.errors import SsdError
from ssd.training.callbacks import Callback, Evaluation

_EVALUATION_TAGS = {"val/AP": "AP", "val/AP50": "AP50", "train/images_per_s": "images_per_s"}
_MLFLOW_BATCH = 200  # metrics, of the 1,000 that one request may hold
_MLFLOW_VALUE_LENGTH = 500


class TensorBoard(Callback):
    def __init__(self, folder: Path) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError as error:
            raise SsdError("train.tensorboard=true needs TensorBoard: pip install tensorboard") from error
        self.open = lambda step: SummaryWriter(str(folder), purge_step=step + 1)

    def started(self, step: int, history: Sequence[Evaluation]) -> None:
        self.writer = self.open(step)

    def stepped(self, step: int, share_done: float, loss: float, lr_factor: float) -> None:
        self.writer.add_scalar("train/loss", loss, step)
        self.writer.add_scalar("train/lr_factor", lr_factor, step)

    def evaluated(self, history: Sequence[Evaluation]) -> None:
        for tag, key in _EVALUATION_TAGS.items():
            self.writer.add_scalar(tag, history[-1][key], history[-1]["step"])
        self.writer.flush()

    def finished(self, reached_target: bool) -> None:
        self.writer.close()


class MlFlow(Callback):
    """One MLflow run for each of ours, which a resumed run continues. Call `close` however training ends."""

    def __init__(self, folder: Path, experiment: str, settings: Mapping[str, Any]) -> None:
        """`settings` has dotted keys."""
        try:
            import mlflow
        except ImportError as error:
            raise SsdError("train.mlflow=true needs MLflow: pip install mlflow") from error
        self._metric = mlflow.entities.Metric
        self._pending: list[Any] = []
        self._status = "KILLED"
        id_file = folder / "mlflow_run_id.txt"
        try:
            self._client = mlflow.MlflowClient()
            if id_file.exists():
                self._run = id_file.read_text(encoding="utf-8").strip()
                self._client.update_run(self._run, "RUNNING")
                return
            experiment_id = mlflow.set_experiment(experiment).experiment_id
            self._run = self._client.create_run(experiment_id, run_name=folder.resolve().name).info.run_id
            params = [mlflow.entities.Param(key, _as_param(value)) for key, value in settings.items()]
            self._client.log_batch(self._run, params=params)
        except mlflow.MlflowException as error:
            raise SsdError(f"MLflow cannot start a run: {' '.join(str(error).split())}") from error
        id_file.write_text(self._run, encoding="utf-8")

    def stepped(self, step: int, share_done: float, loss: float, lr_factor: float) -> None:
        self._add({"train/loss": loss, "train/lr_factor": lr_factor}, step)
        if len(self._pending) >= _MLFLOW_BATCH:
            self._flush()

    def evaluated(self, history: Sequence[Evaluation]) -> None:
        self._add({tag: history[-1][key] for tag, key in _EVALUATION_TAGS.items()}, history[-1]["step"])
        self._flush()

    def finished(self, reached_target: bool) -> None:
        self._status = "FINISHED"

    def close(self) -> None:
        self._flush()
        self._client.set_terminated(self._run, self._status)

    def _add(self, values: Mapping[str, float], step: int) -> None:
        now = round(1000 * time.time())
        self._pending += [self._metric(tag, value, now, step) for tag, value in values.items()]

    def _flush(self) -> None:
        self._client.log_batch(self._run, metrics=self._pending)
        self._pending = []


def _as_param(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value))[:_MLFLOW_VALUE_LENGTH]
