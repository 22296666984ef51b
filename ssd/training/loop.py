"""The training loop."""

import logging
import math
import os
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace

from ssd.checkpoint import save_detector
from ssd.config.train import Recipe
from ssd.core.structures import Split
from ssd.data.augmentation import Augmentation
from ssd.data.checks.summary import unreadable_allowed
from ssd.data.loader import Batch, Batches, BatchOrder, load_batches
from ssd.data.samples import Samples
from ssd.errors import SsdError
from ssd.models.detector import Detector
from ssd.system import distributed
from ssd.system.machine import usable_cores
from ssd.training.callbacks import Callback
from ssd.training.faults import explained, stop_requests
from ssd.training.learner import Learner
from ssd.training.schedule import Schedule
from ssd.training.state import RunState
from ssd.training.validation import Validation

log = logging.getLogger(__name__)

_CUDA_READBACK_STEPS = 20  # reading a loss makes the host wait for the GPU
_MAX_OVERFLOWS = {"fp16": 25, "bf16": 5, "fp32": 5}  # fp16 overflows while its loss scale settles
_MIN_SECONDS_BETWEEN_SAVES = 10  # or tiny epochs would spend their time writing


class Trainer:
    def __init__(
        self,
        detector: Detector,
        split: Split,
        validate: Callable[[Learner], Validation],
        recipe: Recipe,
        folder: Path,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        """`split` must have clean boxes. Checkpoints go in `folder`."""
        self.split, self.validate, self.recipe = split, validate, recipe
        self.folder, self.callbacks = folder, callbacks
        self.schedule = Schedule.for_images(
            len(split), recipe.train, recipe.schedule, len(split.classes), distributed.world_size(), split.synthetic
        )
        if self.schedule.batch_size < distributed.world_size():
            raise SsdError(f"train.batch_size is over all ranks, so it must be at least {distributed.world_size()}")
        self.augmentation = Augmentation(recipe.augment, detector.spec)
        self.learner = Learner(detector, recipe, self.schedule)
        self.state = RunState()
        self._last_images: list[int] = []
        self._unread_losses: list[tuple[torch.Tensor, list[int], float]] = []

    def restore(self, training: dict[str, Any]) -> None:
        self.learner.load_state_dict(training["learner"])
        self.state = RunState(**training["state"])
        self.schedule = replace(self.schedule, start_seconds=self.state.start_seconds)

    def describe(self) -> str:
        spec, schedule, learner = self.learner.detector.spec, self.schedule, self.learner
        epochs = math.ceil(schedule.total_steps / schedule.steps_per_epoch)
        return (
            f"Training {spec.architecture} at {spec.input_size[1]}x{spec.input_size[0]} for up to {epochs} epochs, "
            f"batch {schedule.batch_size}, on {distributed.world_size()} x {learner.device.type} "
            f"in {learner.precision}" + (f", from step {self.state.step}" if self.state.step else "")
        )

    def fit(self, clock_start: float) -> None:
        """Train to the end. `clock_start` is the `time.monotonic()` at which the data was first touched."""
        self._clock_start = clock_start - self.state.seconds
        self._saved_at = self.state.seconds
        self._notify("started", self.state.step, self.state.history)
        with explained(len(self._order().share()[0])), closing(self.steps()) as steps, stop_requests() as stop:
            if self.state.awaits_evaluation:
                self._evaluate()
            while not self.state.finished:
                next(steps)
                self._after_step(stop.is_set())
        self._notify("finished", self._reached_target())

    def steps(self) -> Generator[None, None, None]:
        """Take the next step each time it is advanced, with no evaluation and no checkpoint."""
        with load_batches(self._dataset(), self._order(), self._workers()) as batches:
            while True:
                self._step(batches)
                yield

    def _step(self, batches: Iterator[Batch]) -> None:
        state, began = self.state, time.monotonic()
        if state.step % self.schedule.steps_per_epoch == 0:
            self._notify("epoch_started", self._epoch() + 1)
        parts = [self._checked(next(batches))]
        while not parts[-1].ends_step:
            parts.append(self._checked(next(batches)))
        self.learner.seed(hash((self.recipe.seed, state.step, distributed.rank())))
        lr_factor = self.schedule.lr_factor(state.step, state.seconds)
        loss = self.learner.step(parts, state.step, lr_factor)
        state.step += 1
        self._unread_losses.append((loss, [index for part in parts for index in part.indices], lr_factor))
        if loss.is_cpu or state.step % _CUDA_READBACK_STEPS == 0:
            self.read_losses()
        state.training_seconds += time.monotonic() - began

    def _after_step(self, asked_to_stop: bool) -> None:
        state = self.state
        # Ranks must take the same decisions, so they share one clock and any rank's signal.
        stopping, state.seconds = distributed.largest(asked_to_stop, time.monotonic() - self._clock_start)
        if state.step == 1:
            state.start_seconds = state.seconds
            self.schedule = replace(self.schedule, start_seconds=state.seconds)
        schedule = self.schedule
        last = schedule.share_done(state.step, state.seconds) >= 1
        ends_epoch = last or state.step % schedule.steps_per_epoch == 0
        state.awaits_evaluation = last or schedule.evaluates_after(state.step, state.seconds, len(state.history))
        wait = _MIN_SECONDS_BETWEEN_SAVES if ends_epoch else math.inf
        overdue = state.seconds - self._saved_at >= min(wait, 60 * self.recipe.train.checkpoint_minutes)
        if ends_epoch:
            self._notify("epoch_finished", self._epoch())
        if state.awaits_evaluation or overdue or stopping:
            self._settle(last)
        if overdue or stopping:  # before evaluating, which can outlast the notice that a pre-empted job gets
            self._save()
        if stopping:
            raise SsdError(f"stopped by a signal after step {state.step}; carry on with resume={self.folder.parent}")
        if state.awaits_evaluation:
            self._evaluate()

    def _settle(self, last: bool) -> None:
        """Wait for the device, and make sure that there are sound weights to score or save."""
        began = time.monotonic()
        self.read_losses()
        self.state.training_seconds += time.monotonic() - began
        self.learner.publish()
        if not self.learner.is_finite() or (last and self.state.overflows and self.learner.precision != "fp16"):
            raise self._diverged()

    def _evaluate(self) -> None:
        state, patience = self.state, self.recipe.train.patience
        last = self.schedule.share_done(state.step, state.seconds) >= 1
        self._notify("evaluation_started", self._epoch())
        ap, ap50, threshold = self.validate(self.learner)
        self.learner.detector.spec = replace(self.learner.detector.spec, score_threshold=threshold)
        (state.seconds,) = distributed.largest(time.monotonic() - self._clock_start)
        state.add_evaluation(self._epoch(), self.schedule.batch_size, ap, ap50)
        stale = state.evaluations_since_best()
        if not stale:
            distributed.on_first_rank(lambda: save_detector(self.folder / "best.pt", self.learner.detector))
        self._notify("evaluated", state.history)
        state.finished = last or self._reached_target()
        if not state.finished and patience is not None and stale >= patience:
            log.info("stopping early: no better AP in %d evaluations", stale)
            state.finished = True
        state.awaits_evaluation = False
        self._save()

    def _save(self) -> None:
        """Not while losses overflow, so that the last good checkpoint stays."""

        def write() -> None:
            training = {
                "learner": self.learner.state_dict(),
                "state": asdict(self.state),
                "batch_size": self.schedule.batch_size,
            }
            save_detector(self.folder / "last.pt", self.learner.detector, training, self.folder / "previous.pt")

        if not self.state.overflows or self.state.finished:
            distributed.on_first_rank(write)
            self._saved_at = self.state.seconds

    def read_losses(self) -> None:
        """Bring `state` and the callbacks up to date, which waits for the device."""
        unread, self._unread_losses = self._unread_losses, []
        for step, (loss, images, lr_factor) in enumerate(unread, self.state.step - len(unread) + 1):
            self._last_images = images
            value = loss.item()
            self.state.add_loss(value)
            if self.state.overflows >= _MAX_OVERFLOWS[self.learner.precision]:
                raise self._diverged(step)
            self._notify("stepped", step, self.schedule.share_done(step, self.state.seconds), value, lr_factor)

    def _diverged(self, step: int | None = None) -> SsdError:
        names = ", ".join(self.split.path(index).name for index in self._last_images[:16])
        return SsdError(
            f"the loss is not finite at step {step or self.state.step}, on {names}. "
            f"The checkpoints in {self.folder} are from before; try a lower optimizer.lr"
        )

    def _checked(self, batch: Batch) -> Batch:
        unreadable = self.state.unreadable
        for index, reason in batch.unreadable.items():
            if index not in unreadable:
                unreadable[index] = reason
                log.warning("skipping unreadable training image %d: %s", len(unreadable), reason)
        allowed = unreadable_allowed(len(self.split))
        if len(unreadable) > allowed or batch.images is None:
            raise SsdError(
                f"too many training images are unreadable, {len(unreadable)} so far: {unreadable[min(unreadable)]}"
            )
        return batch

    def _dataset(self) -> Batches:
        samples = Samples(self.split, self.augmentation, self.recipe.train.cache_mb)
        return Batches(samples, few_shapes=self.learner.graphs is not None)

    def _order(self) -> BatchOrder:
        schedule = self.schedule
        return BatchOrder(
            images=len(self.split),
            batch_size=schedule.batch_size,
            micro_batch_size=self.recipe.train.micro_batch_size or schedule.batch_size,
            steps_per_epoch=schedule.steps_per_epoch,
            steps=range(self.state.step, schedule.total_steps),
            seed=self.recipe.seed,
            rank=distributed.rank(),
            world_size=distributed.world_size(),
            share_done=lambda step: self.schedule.share_done(step, self.state.seconds),
        )

    def _workers(self) -> int:
        """On a CPU, workers would take cores from the far dearer network, unless there are many."""
        if self.recipe.train.workers is not None:
            return self.recipe.train.workers
        cores = usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        return min(max(cores - 1, 1), 16) if self.learner.device.type == "cuda" else cores // 8

    def _epoch(self) -> int:
        return math.ceil(self.state.step / self.schedule.steps_per_epoch)

    def _reached_target(self) -> bool:
        target = self.recipe.train.target_ap
        return target is not None and any(line["AP"] >= target for line in self.state.history)

    def _notify(self, event: str, *details: object) -> None:
        for callback in self.callbacks:
            if handler := getattr(callback, event, None):
                handler(*details)
