"""Searching runtime, precision, streams, threads and batch size within a time budget."""

import logging
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from ssd.benchmark.probe import probe_saturated
from ssd.benchmark.workload import Workload
from ssd.config.adapter import AdapterSettings
from ssd.config.runtime import RuntimeSettings
from ssd.config.tune import TuneSettings
from ssd.core.structures import Split
from ssd.export.scoring import average_precision
from ssd.runtimes import open_runtime
from ssd.runtimes.base import Runtime
from ssd.runtimes.scoring import detect_split
from ssd.system.machine import usable_cores

log = logging.getLogger(__name__)

Variant = tuple[Callable[[], Path], RuntimeSettings]  # makes the file, which may take long; how to run it
_FINALISTS, _FINAL_ROUNDS, _THREAD_COUNTS = 3, 2, 2
_SEARCH_SHARE = 0.85  # of the budget; the rest is for timing the finalists again
_BATCH_SIZES = {"cpu": (1, 4, 16), "accelerator": (1, 8, 32, 128)}


@dataclass
class Trial:
    weights: Path
    settings: RuntimeSettings
    precision: str  # the one really used
    on_cpu: bool
    ap: float
    timings: list[tuple[float, float, float]] = field(default_factory=list)  # images/s, p90 ms, p99 ms

    @property
    def images_per_s(self) -> float:
        return statistics.median(timing[0] for timing in self.timings)

    @property
    def p90_ms(self) -> float:
        return statistics.median(timing[1] for timing in self.timings)

    @property
    def p99_ms(self) -> float:
        return statistics.median(timing[2] for timing in self.timings)


class Tuner:
    """AP depends on the file and precision, so each such variant is scored once, then timed in several shapes."""

    def __init__(
        self, split: Split, settings: TuneSettings, reference_ap: float, adapter: AdapterSettings | None = None
    ) -> None:
        self.split, self.settings, self._adapter = split, settings, adapter
        self.min_ap = settings.min_ap_ratio * reference_ap
        self.trials: list[Trial] = []
        self.skipped: list[str] = []
        self._start = time.monotonic()

    def search(self, variants: Iterable[Variant]) -> Trial | None:
        """The best trial that meets the floor and the bound. `variants` come in the order of their promise."""
        for make_file, settings in variants:
            label = f"{settings.runtime} {settings.precision}"
            if self.trials and not self._has_time(_SEARCH_SHARE):
                self.skipped.append(f"{label}: out of time")
                continue
            with self._skipping(label):
                self._try(make_file(), settings, None)
        for first in sorted((trial for trial in self.trials if trial.ap >= self.min_ap), key=self._cost):
            for settings in self._shapes(first):
                if self._has_time(_SEARCH_SHARE):
                    with self._skipping(_label(settings)):
                        self._try(first.weights, settings, first.ap)
        # The best of many single timings is partly the luckiest, so the leaders are timed again, in turns.
        finalists = self.ranked()[:_FINALISTS]
        for _ in range(_FINAL_ROUNDS):
            if len(finalists) > 1 and self._has_time(1):
                finalists = [trial for trial in finalists if self._time_again(trial)]
        return min(filter(self.qualifies, finalists), key=self._cost, default=next(iter(self.ranked()), None))

    def ranked(self) -> list[Trial]:
        return sorted(filter(self.qualifies, self.trials), key=self._cost)

    def qualifies(self, trial: Trial) -> bool:
        return trial.ap >= self.min_ap and trial.p99_ms <= (self.settings.max_latency_ms or float("inf"))

    @contextmanager
    def _skipping(self, label: str) -> Iterator[None]:
        """A trial that fails is noted, and the search goes on."""
        try:
            yield
        except Exception as error:  # each back end has its own kinds for running out of memory
            self.skipped.append(f"{label}: {' '.join(str(error).split()) or type(error).__name__}")

    def _time_again(self, trial: Trial) -> bool:
        """Whether it still runs. One that does not is dropped, so that it cannot be recommended."""
        with self._skipping(_label(trial.settings)):
            self._time(trial, self._runtime(trial.weights, trial.settings))
            return True
        self.trials.remove(trial)
        return False

    def _cost(self, trial: Trial) -> float:
        return trial.p90_ms if self.settings.goal == "latency" else 1 / trial.images_per_s

    def _has_time(self, share: float) -> bool:
        return time.monotonic() - self._start < share * 60 * self.settings.minutes

    def _runtime(self, weights: Path, settings: RuntimeSettings) -> Runtime:
        throughput = self.settings.goal == "throughput"
        return open_runtime(weights, throughput=throughput, adapter=self._adapter, **settings.runtime_options())

    def _try(self, weights: Path, settings: RuntimeSettings, ap: float | None) -> None:
        runtime = self._runtime(weights, settings)
        used = replace(settings, threads=runtime.threads, streams=runtime.streams, batch_size=runtime.batch_size)
        tried = {(trial.weights, trial.settings.runtime, trial.precision) for trial in self.trials}
        if ap is None and (weights, settings.runtime, runtime.precision) in tried:
            return  # `auto` turned out to be a precision that has been tried
        ap = average_precision(self.split, detect_split(runtime, self.split)) if ap is None else ap
        trial = Trial(weights, used, runtime.precision, runtime.device.lower() == "cpu", ap)
        self._time(trial, runtime)
        self.trials.append(trial)
        log.info(
            "  %s %s: AP %.3f, %.1f images/s, p90 %.2f ms", runtime.name, trial.precision, ap, *trial.timings[0][:2]
        )

    def _time(self, trial: Trial, runtime: Runtime) -> None:
        workload = Workload(runtime, self.split)
        workload.warm_up()
        timing = probe_saturated(workload, self.settings.trial_seconds)
        trial.timings.append((timing.images_per_s, timing.percentile_ms(90), timing.percentile_ms(99)))

    def _shapes(self, first: Trial) -> Iterator[RuntimeSettings]:
        """Other streams, batch sizes and threads. With fewer threads, a small model can be faster."""
        cores = self.settings.threads or usable_cores()
        batches = _BATCH_SIZES["cpu" if first.on_cpu else "accelerator"]
        for threads in _halvings(cores)[:_THREAD_COUNTS] if first.on_cpu else [None]:
            streams = [1] if first.settings.runtime == "torch" else _halvings(threads or 4)
            shapes = [(count, batch) for batch in batches for count in streams]
            for count, batch in [(1, 1)] if self.settings.goal == "latency" else shapes:
                settings = replace(first.settings, threads=threads, streams=count, batch_size=batch)
                if settings != first.settings:
                    yield settings


def _label(settings: RuntimeSettings) -> str:
    return (
        f"{settings.runtime} {settings.precision}, {settings.threads or 'default'} threads, "
        f"{settings.streams} streams, batch {settings.batch_size}"
    )


def _halvings(count: int) -> list[int]:
    return [count >> shift for shift in range(count.bit_length())]
