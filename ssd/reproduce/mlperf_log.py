"""`mlperf.log`: a run as MLPerf Training's events, for its compliance and convergence checkers."""

import io
import json
import logging
import math
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from mlperf_logging.mllog import constants
from mlperf_logging.mllog.mllog import MLLogger

from ssd.config.train import Recipe
from ssd.data.dataset import Dataset
from ssd.reproduce.recipes import departures
from ssd.reproduce.results import SSD, Benchmark, benchmark_of
from ssd.system.distributed import world_size
from ssd.system.files import write_bytes
from ssd.system.hardware import pick_device
from ssd.training.callbacks import Callback, Evaluation
from ssd.training.optimizer import base_lr
from ssd.training.schedule import Schedule

_PREFIX = ":::MLLOG "


@dataclass(frozen=True)
class Submission:
    """What the log says about a run before its first step."""

    benchmark: Benchmark
    departures: Sequence[str]  # from the closed division; any at all makes the run an open one
    platform: str
    ranks: int
    recipe: Recipe
    schedule: Schedule
    eval_samples: int

    @classmethod
    def of(
        cls,
        recipe: Recipe,
        settings: Mapping[str, Any],
        published: Mapping[str, Any] | None,
        dataset: Dataset,
        schedule: Schedule,
    ) -> "Submission":
        """The configs are plain. A model that is not MLPerf's enters the open division of its SSD."""
        splits = dataset.split("train"), dataset.split("val")
        architecture = settings["model"]["architecture"]
        benchmark, device = benchmark_of(architecture), pick_device(recipe.device)
        return cls(
            benchmark=benchmark or SSD,
            departures=departures(settings, published, splits)
            if benchmark
            else [f"model={architecture} is not MLPerf's"],
            platform=f"{world_size()} x {torch.cuda.get_device_name(device) if device.type == 'cuda' else 'CPU'}",
            ranks=world_size(),
            recipe=recipe,
            schedule=schedule,
            eval_samples=len(splits[1]),
        )


class MlperfLog(Callback):
    """Times are the wall clock's, which by MLPerf's rules does not pause while a run waits to be resumed."""

    def __init__(self, path: Path, submission: Submission, clock_start: float) -> None:
        """`clock_start` is the `time.monotonic()` at which the data was first touched."""
        self.path, self.submission = path, submission
        self._start_ms = round(1000 * (time.time() - (time.monotonic() - clock_start)))
        self._running = False

    def started(self, step: int, history: Sequence[Evaluation]) -> None:
        kept = self._events_before(step, history) if step and self.path.exists() else []
        write_bytes(self.path, "".join(f"{_PREFIX}{json.dumps(event)}\n" for event in kept).encode())
        if kept:
            self._log("event", "run_resumed", step=step)
        else:
            self._open([f"the log of the first {step} steps is lost"] if step else [])
        self._running = True

    def epoch_started(self, epoch: int) -> None:
        self._log("start", constants.EPOCH_START, epoch_num=epoch)

    def epoch_finished(self, epoch: int) -> None:
        self._log("end", constants.EPOCH_STOP, epoch_num=epoch)

    def evaluation_started(self, epoch: int) -> None:
        self._log("start", constants.EVAL_START, epoch_num=epoch)

    def evaluated(self, history: Sequence[Evaluation]) -> None:
        self._log("event", constants.EVAL_ACCURACY, history[-1]["AP"], epoch_num=history[-1]["epoch"])
        self._log("end", constants.EVAL_STOP, epoch_num=history[-1]["epoch"])

    def finished(self, reached_target: bool) -> None:
        """The clock stops with the last evaluation, not after the checkpoint that follows it."""
        stops = [event["time_ms"] for event in read_events(self.path) if event["key"] == constants.EVAL_STOP]
        self._stop(constants.SUCCESS if reached_target else constants.ABORTED, max(stops, default=None))

    def close(self) -> None:
        """Ends the log of a run that failed or was stopped. Resuming the run takes that line back."""
        if self._running:
            self._stop(constants.ABORTED, None)

    def _stop(self, status: str, time_ms: int | None) -> None:
        self._running = False
        self._log("end", constants.RUN_STOP, time_ms=time_ms, status=status)

    def _open(self, more_departures: list[str]) -> None:
        """The division is known only once the data is read, so these lines are dated back to the clock's start."""
        run, start = self.submission, self._start_ms
        reasons = [*run.departures, *more_departures]
        for key, value in {
            constants.SUBMISSION_BENCHMARK: run.benchmark.name,
            constants.SUBMISSION_ORG: "ssd-suite",
            constants.SUBMISSION_DIVISION: constants.OPEN if reasons else constants.CLOSED,
            constants.SUBMISSION_STATUS: constants.RESEARCH,
            constants.SUBMISSION_PLATFORM: run.platform,
            "closed_division_departures": reasons,
            constants.CACHE_CLEAR: False,  # dropping the page cache needs root, and is left to the launcher
        }.items():
            self._log("event", key, value, start)
        # The model is fitted to the data, so all of its set-up is on the clock.
        self._log("start", constants.INIT_START, time_ms=start)
        self._log("end", constants.INIT_STOP, time_ms=start)
        self._log("start", constants.RUN_START, time_ms=start)
        for key, value in _hyperparameters(run).items():
            self._log("event", key, value)
        if run.benchmark is SSD and not reasons:
            for tensor in _ssd300_tensors():
                self._log("event", constants.WEIGHTS_INITIALIZATION, tensor=tensor)

    def _events_before(self, step: int, history: Sequence[Evaluation]) -> list[dict[str, Any]]:
        """What came after the checkpoint is about to happen again."""
        epochs = step / self.submission.schedule.steps_per_epoch
        evaluated = {line["epoch"] for line in history}

        def happened(event: dict[str, Any]) -> bool:
            epoch = event["metadata"].get("epoch_num")
            if epoch is None:
                return event["key"] != constants.RUN_STOP
            return (
                epoch <= epochs or epoch in evaluated or (event["key"] == constants.EPOCH_START and epoch < epochs + 1)
            )

        return list(filter(happened, read_events(self.path)))

    def _log(self, kind: str, key: str, value: Any = None, time_ms: int | None = None, **metadata: Any) -> None:
        # Through memory, since a logging handler would swallow a full disk.
        line, logger = io.StringIO(), logging.Logger("mlperf")
        logger.addHandler(logging.StreamHandler(line))
        writer = MLLogger(logger, root_dir=re.escape(str(Path(__file__).parents[2])))
        getattr(writer, kind)(key, value, metadata, time_ms=time_ms)
        with self.path.open("a", encoding="utf-8") as file:
            file.write(line.getvalue())


def read_events(path: Path) -> list[dict[str, Any]]:
    """A last line that a kill cut short is left out."""
    *lines, _ = path.read_text(encoding="utf-8").split("\n")
    return [json.loads(line.removeprefix(_PREFIX)) for line in lines if line.startswith(_PREFIX)]


def _hyperparameters(run: Submission) -> dict[str, Any]:
    recipe, schedule = run.recipe, run.schedule
    per_rank = math.ceil(schedule.batch_size / run.ranks)
    passes = math.ceil(per_rank / (recipe.train.micro_batch_size or per_rank))
    warmup_steps = schedule.warmup_steps()
    values: dict[str, Any] = {
        constants.SEED: recipe.seed,
        constants.TRAIN_SAMPLES: schedule.images,
        constants.EVAL_SAMPLES: run.eval_samples,
        constants.GLOBAL_BATCH_SIZE: schedule.batch_size,
        constants.GRADIENT_ACCUMULATION_STEPS: passes,
        constants.OPT_NAME: recipe.optimizer.name,
        constants.OPT_BASE_LR: base_lr(recipe.optimizer, schedule.batch_size),
        constants.OPT_WEIGHT_DECAY: recipe.optimizer.weight_decay,
        constants.OPT_LR_WARMUP_STEPS: warmup_steps,
        constants.OPT_LR_WARMUP_EPOCHS: warmup_steps / schedule.steps_per_epoch,
        constants.OPT_LR_WARMUP_FACTOR: recipe.schedule.warmup_start,
    }
    if recipe.train.norm != "frozen":
        values[constants.MODEL_BN_SPAN] = math.ceil(per_rank / passes) * (
            run.ranks if recipe.train.norm == "sync" else 1
        )
    if recipe.schedule.decay == "steps":
        values[constants.OPT_LR_DECAY_BOUNDARY_EPOCHS] = list(recipe.schedule.milestones)
    if trials := [step["trials"] for step in recipe.augment if isinstance(step, dict) and "trials" in step]:
        values[constants.MAX_SAMPLES] = trials[0]
    return values


def _ssd300_tensors() -> Iterator[str]:
    """The checker's names for the 119 tensors of MLPerf's SSD, in which a level's two predictors count as one."""
    stages = {"": 1, "stage1_": 6, "stage2_": 9, "stage3_": 13}  # convolutions
    for stage, count in stages.items():
        for number in range(count):
            for name in (f"conv{number}_weight", f"batchnorm{number}_gamma", f"batchnorm{number}_beta"):
                yield f"ssd0_resnetmlperf0_{stage}{name}"
    for layer, count in {"expand_trans_conv{}": 5, "expand_conv{}": 5, "convpredictor{}_conv0": 6}.items():
        for number in range(count):
            yield from (f"ssd0_{layer.format(number)}_{kind}" for kind in ("weight", "bias"))
