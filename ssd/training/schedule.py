"""How long a run is, when it is evaluated, and its learning rate at each step."""

import math

from msgspec import Struct

from ssd.config.train import LoopSettings, ScheduleSettings

_MIN_CLASSES = 5  # fewer need as long, since most of the work is on the boxes
_SYNTHETIC_EPOCHS = 4  # the generated scenes are easy, and a first run should be short on any CPU
_MIN_IMAGES_PER_RANK = 4  # fewer leave a device idle, and BatchNorm with little to go by
_MAX_EPOCHS = 100
_BATCH_RANGE = (8, 64)
_EVALUATIONS = 12


class Schedule(Struct, frozen=True):
    images: int
    batch_size: int
    steps_per_epoch: int
    total_steps: int
    eval_every: int  # epochs
    max_seconds: float
    rate: ScheduleSettings  # of learning
    start_seconds: float = 0.0  # when the first step ended

    @classmethod
    def for_images(
        cls,
        images: int,
        settings: LoopSettings,
        schedule: ScheduleSettings,
        classes: int = 1,
        ranks: int = 1,
        synthetic: bool = False,
    ) -> "Schedule":
        """Only the default batch size depends on the number of ranks."""
        by_data = _clamp(2 ** int(math.log2(max(images / 250, 1))), *_BATCH_RANGE)
        batch_size = settings.batch_size or max(by_data, _MIN_IMAGES_PER_RANK * ranks)
        steps_per_epoch = max(images // batch_size, 1) if settings.drop_last else math.ceil(images / batch_size)
        seen = settings.images_per_class * max(classes, _MIN_CLASSES)
        fitted = _clamp(round(seen / images), settings.min_epochs, _MAX_EPOCHS)
        epochs = settings.epochs or (min(fitted, _SYNTHETIC_EPOCHS) if synthetic else fitted)
        total_steps = min(epochs * steps_per_epoch, settings.max_steps or epochs * steps_per_epoch)
        eval_every = settings.eval_every or max(round(total_steps / steps_per_epoch / _EVALUATIONS), 1)
        max_seconds = 60 * (settings.max_minutes or math.inf)
        return cls(images, batch_size, steps_per_epoch, total_steps, eval_every, max_seconds, schedule)

    def share_done(self, step: int, seconds: float) -> float:
        """From 0 to 1, by steps or by the clock, whichever is further on."""
        return min(max(step / self.total_steps, self._share_of_time(seconds)), 1.0)

    def evaluates_after(self, step: int, seconds: float, evaluations: int) -> bool:
        """Where the clock ends a run long before its epochs would, the clock also spreads its evaluations."""
        epoch, into_epoch = divmod(step, self.steps_per_epoch)
        behind_the_clock = evaluations + 1 <= _EVALUATIONS * self._share_of_time(seconds)
        return not into_epoch and (epoch % self.eval_every == 0 or behind_the_clock)

    def warmup_steps(self) -> int:
        unit = {"run": self.total_steps, "epochs": self.images / self.batch_size, "steps": 1}[self.rate.warmup_unit]
        return int(self.rate.warmup * unit)

    def lr_factor(self, step: int, seconds: float = 0.0) -> float:
        """For the update that follows `step` finished ones."""
        done = self.share_done(step, seconds)
        position = max(step, self._share_of_time(seconds) * self.total_steps)
        whole_epochs = position - position % self.steps_per_epoch  # torchvision's cosine moves once an epoch
        factor = {
            "linear": 1 - done,
            "cosine": (1 + math.cos(math.pi * whole_epochs / self.total_steps)) / 2,
            "steps": 0.1 ** sum(position >= epoch * self.steps_per_epoch for epoch in self.rate.milestones),
            "none": 1.0,
        }[self.rate.decay]
        if position < self.warmup_steps():
            start = self.rate.warmup_start
            factor *= start + (1 - start) * position / self.warmup_steps()
        return factor

    def _share_of_time(self, seconds: float) -> float:
        """Of what is left after the first step, or decoding and compiling would use up the warm-up."""
        if seconds >= self.max_seconds:
            return 1.0
        return (seconds - self.start_seconds) / (self.max_seconds - self.start_seconds)


def _clamp(value: int, low: int, high: int) -> int:
    return max(low, min(value, high))
