"""MLPerf Inference's four scenarios, each with its rate found by measurement."""

import math
import shutil
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ssd.benchmark.accuracy_log import AccuracyLog
from ssd.benchmark.given import given_fields, seed_fields
from ssd.benchmark.loadgen import LoadGenRun, run_loadgen
from ssd.benchmark.probe import probe, probe_saturated
from ssd.benchmark.rates import highest_valid_rate
from ssd.benchmark.results import Attempt, Performance
from ssd.benchmark.workload import Workload
from ssd.config.benchmark import BenchmarkSettings, Scenario, Seeds
from ssd.core.detections import Detections

# The fewest queries with which LoadGen's early stopping can vouch for p90, p99, and p99 with none late.
_MIN_QUERIES = {"single_stream": 64, "multi_stream": 662, "server": 459}
_MULTI_STREAM_SAMPLES = 8
_MAX_ATTEMPTS = 6
_HEADROOM = 1.1  # on Offline's probed rate, besides LoadGen's own tenth
_BACK_OFF = 0.95  # on Server's rate, when the full-length run fails where a short one passed
_TOKEN_QUERIES = 16
_SERVICE_SHARE = 0.25  # of Server's bound; the rest is for waiting in the queue


@dataclass(frozen=True)
class Profile:
    seconds: float  # the least duration of the run that counts
    offline_samples: int
    probe_seconds: float
    search_seconds: float  # the least duration of each trial in Server's search
    search_resolution: float
    search_budget: float  # seconds, for the whole search

    @classmethod
    def of(cls, settings: BenchmarkSettings) -> "Profile":
        if settings.profile == "official":
            return cls(600, 24_576, 10, 30, 0.02, 3600)
        seconds = settings.quick_seconds
        return cls(seconds, 1, seconds / 5, seconds, 0.1, 180)


def measure(
    workload: Workload, scenario: Scenario, settings: BenchmarkSettings, folder: Path, audit: Path | None = None
) -> Performance:
    """Run a scenario in performance mode. `folder` gets the logs of the run that counts, untouched."""
    given = seed_fields(settings.seeds) | given_fields(settings, scenario, len(workload.split))
    profile = Profile.of(settings)
    profile = replace(profile, seconds=given.pop("min_duration_ms", 1000 * profile.seconds) / 1000)
    bound_ms = given.pop("server_target_latency_ns", 1e6 * settings.latency_bound_ms) / 1e6
    with tempfile.TemporaryDirectory() as scratch:
        runs = _Runs(workload, scenario, profile, Path(scratch), given, audit)
        if scenario == "server":
            run = runs.server(bound_ms / 1000)
        else:
            run = runs.offline() if scenario == "offline" else runs.stream()
        shutil.copytree(run.folder, folder, dirs_exist_ok=True)
    result = _summarise(run, scenario, workload, runs.attempts)
    if scenario == "server":
        result.latency_bound_ms = bound_ms
        result.noise = profile.search_resolution / 2  # the rate is known no more finely than that
        if not run.valid:
            tail = f"p99 was {result.p99_ms:.1f} ms against a bound of {bound_ms:g} ms"
            result.reason = f"{tail}, which latency_bound_ms sets. {run.reason}"
    return result


def server_streams(workload: Workload, bound_ms: float) -> int:
    """Fewer streams than are best for throughput, if one image would otherwise use up much of the bound."""
    streams, latency_ms = workload.runtime.streams, probe(workload, 0).percentile_ms(0)
    while streams > 1 and latency_ms > bound_ms * _SERVICE_SHARE:
        streams, latency_ms = streams // 2, latency_ms / 2
    return streams


def detect_through_loadgen(workload: Workload, scenario: Scenario, folder: Path, seeds: Seeds) -> list[Detections]:
    """Run a scenario in accuracy mode, and read every image's detections back from LoadGen's log."""
    rate = probe_saturated(workload, 0).images_per_s if scenario == "server" else 1
    run_loadgen(workload, scenario, folder, accuracy=True, server_target_qps=rate, **seed_fields(seeds))
    return AccuracyLog(workload.split).read(folder / "mlperf_log_accuracy.json")


@dataclass
class _Runs:
    """Runs of one scenario. A probe can be wrong on a busy machine, so an invalid run is planned again."""

    workload: Workload
    scenario: Scenario
    profile: Profile
    scratch: Path
    given: dict[
        str, Any
    ]  # the user's fields of LoadGen's settings, which win. With a rate among them, there is one run
    audit: Path | None
    attempts: list[Attempt] = field(default_factory=list)

    def stream(self) -> LoadGenRun:
        key = f"{self.scenario}_expected_latency_ns"
        if key in self.given:
            return self._run(None, multi_stream_samples_per_query=_MULTI_STREAM_SAMPLES)
        samples = _MULTI_STREAM_SAMPLES if self.scenario == "multi_stream" else 1
        latency = probe(self.workload, self.profile.probe_seconds, batch_size=samples).latencies.min()
        for _ in range(_MAX_ATTEMPTS):
            # LoadGen draws its queries beforehand from this figure: too low a one merely draws spares.
            latency /= 2
            run = self._run(None, multi_stream_samples_per_query=_MULTI_STREAM_SAMPLES, **{key: latency * 1e9})
            if run.valid:
                break
        return run

    def offline(self) -> LoadGenRun:
        if rate := self.given.get("offline_expected_qps"):
            return self._run(rate, min_query_count=self.profile.offline_samples)
        rate = probe_saturated(self.workload, self.profile.probe_seconds).images_per_s
        for attempt in range(1, _MAX_ATTEMPTS + 1):
            rate *= _HEADROOM**attempt
            run = self._run(rate, offline_expected_qps=rate, min_query_count=self.profile.offline_samples)
            if run.valid:
                break
            rate = max(rate, run.log["result_samples_per_second"])  # it ended too soon
        return run

    def server(self, bound: float) -> LoadGenRun:
        profile, start = self.profile, time.monotonic()
        alone = probe(self.workload, profile.probe_seconds)
        capacity = probe_saturated(self.workload, profile.probe_seconds).images_per_s

        def trial(
            rate: float, seconds: float = profile.search_seconds, patience: float = 2, **fields: Any
        ) -> LoadGenRun:
            # LoadGen gives up on a trial, as invalid, once the queue would take `patience` bounds to clear.
            longest_queue = patience * bound * max(rate, capacity) + self.workload.workers
            return self._run(
                rate,
                min_duration_ms=round(1000 * seconds),
                server_target_qps=rate,
                server_target_latency_ns=round(bound * 1e9),
                server_max_async_queries=math.ceil(longest_queue),
                **fields,
            )

        def affordable(rate: float) -> bool:
            return time.monotonic() - start + _MIN_QUERIES["server"] / rate < profile.search_budget

        if rate := self.given.get("server_target_qps"):
            return trial(rate, profile.seconds, patience=50)
        if alone.latencies.min() > bound:  # no rate can pass: a token run has LoadGen say so
            return trial(alone.images_per_s / 2, 0, min_query_count=_TOKEN_QUERIES)
        rate, run = highest_valid_rate(trial, capacity, profile.search_resolution, affordable)
        if run.valid and profile.seconds > profile.search_seconds:
            for attempt in range(_MAX_ATTEMPTS):
                if (run := trial(rate * _BACK_OFF**attempt, profile.seconds, patience=50)).valid:
                    break
        return run

    def _run(self, rate: float | None, **fields: Any) -> LoadGenRun:
        least: dict[str, Any] = {
            "min_duration_ms": round(1000 * self.profile.seconds),
            "min_query_count": _MIN_QUERIES.get(self.scenario),
        }
        folder = self.scratch / str(len(self.attempts))
        run = run_loadgen(self.workload, self.scenario, folder, audit=self.audit, **least | fields | self.given)
        self.attempts.append(Attempt(rate, run.valid))
        return run


def _summarise(run: LoadGenRun, scenario: Scenario, workload: Workload, attempts: list[Attempt]) -> Performance:
    def milliseconds(key: str) -> float | None:
        return run.log[key] / 1e6 if key in run.log else None

    unit = "per_query_latency" if scenario == "multi_stream" else "latency"
    percentiles = [milliseconds(f"result_{percent}.00_percentile_{unit}_ns") for percent in (50, 90, 99)]
    p50, p90, p99 = [None] * 3 if scenario == "offline" else percentiles
    metric, value = {
        "single_stream": ("early-stopping estimate of p90 (ms)", milliseconds("early_stopping_latency_ss")),
        "multi_stream": ("early-stopping estimate of p99 (ms)", milliseconds("early_stopping_latency_ms")),
        "server": ("images/s", run.log.get("result_completed_samples_per_sec")),
        "offline": ("images/s", run.log.get("result_samples_per_second")),
    }[scenario]
    return Performance(
        valid=run.valid,
        reason=run.reason,
        metric=metric,
        value=value,
        p50_ms=p50,
        p90_ms=p90,
        p99_ms=p99,
        samples=run.samples,
        noise=run.noise,
        threads=workload.runtime.threads,
        streams=workload.runtime.streams,
        batch_size=workload.runtime.batch_size,
        peak_memory_mb=run.peak_memory / 1e6,
        joules_per_image={source: joules / run.samples for source, joules in run.joules.items()},
        attempts=attempts,
    )
