"""One LoadGen run, and what its own logs say about it."""

import itertools
import json
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mlperf_loadgen as lg
import numpy as np
import psutil

from ssd.benchmark.energy import EnergyMeter
from ssd.benchmark.system import SystemUnderTest
from ssd.benchmark.workload import Workload
from ssd.config.benchmark import Scenario, official_name
from ssd.errors import SsdError
from ssd.system.progress import progress

_PREFIX = ":::MLLOG "
_POLL_SECONDS = 0.25
_NOISE_WINDOWS = 5


@dataclass(frozen=True)
class LoadGenRun:
    folder: Path
    log: dict[str, Any]  # the last value of each key in mlperf_log_detail.txt
    samples: int
    noise: float | None  # the relative standard deviation of the rate, between fifths of the run
    peak_memory: int  # resident bytes of the whole process
    joules: dict[str, float]  # by source, from the first query to the last answer

    @property
    def valid(self) -> bool:
        return self.log.get("result_validity") == "VALID"

    @property
    def reason(self) -> str | None:
        """Why the run is invalid, in LoadGen's words."""
        if self.valid:
            return None
        keys = ("result_invalid_reason", "early_stopping_result", "error_runtime")
        return " ".join(" ".join(str(self.log[key]) for key in keys if key in self.log).split())


def run_loadgen(
    workload: Workload,
    scenario: Scenario,
    folder: Path,
    accuracy: bool = False,
    audit: Path | None = None,
    **fields: Any,
) -> LoadGenRun:
    """Run with these fields of LoadGen's `TestSettings`, under an `audit` file's, and leave its logs in `folder`."""
    settings = lg.TestSettings()
    settings.scenario = getattr(lg.TestScenario, official_name(scenario))
    settings.mode = lg.TestMode.AccuracyOnly if accuracy else lg.TestMode.PerformanceOnly
    for name, value in fields.items():
        setattr(settings, name, value)
    folder.mkdir(parents=True, exist_ok=True)
    logging = lg.LogSettings()
    logging.log_output.outdir = str(folder)
    logging.enable_trace = False

    system = SystemUnderTest(workload, scenario)
    sut = lg.ConstructFastSUT(system.issue, system.flush)
    library = lg.ConstructQSL(len(workload.split), workload.capacity, system.load, lambda _: None)
    finished, meter = threading.Event(), EnergyMeter()

    def test() -> None:
        try:
            lg.StartTestWithLogSettings(sut, library, settings, logging, str(audit or ""))
        finally:
            finished.set()

    # On a thread of its own, which leaves this one free to watch memory and to receive Ctrl-C.
    threading.Thread(target=test, daemon=True).start()
    try:
        peak_memory = _watch(finished, system, meter, f"{scenario} accuracy" if accuracy else scenario)
    except KeyboardInterrupt as interrupt:
        system.failure = interrupt
        finished.wait()
    system.close()
    lg.DestroyQSL(library)
    lg.DestroyFastSUT(sut)
    if system.failure:
        for log in folder.glob("mlperf_log_*"):  # they describe empty answers
            log.unlink()
        raise system.failure
    samples = sum(count for _, count in system.completions)
    joules = meter.between(system.started, max(system.completions)[0]) if system.started else {}
    return LoadGenRun(folder, read_detail_log(folder), samples, _noise(system.completions), peak_memory, joules)


def read_detail_log(folder: Path) -> dict[str, Any]:
    path = folder / "mlperf_log_detail.txt"
    lines = path.read_text(encoding="utf-8").splitlines()
    try:
        events = [json.loads(line.removeprefix(_PREFIX), strict=False) for line in lines if line.startswith(_PREFIX)]
    except ValueError:
        events = []
    if not events:
        raise SsdError(f"LoadGen could not write {path}: is the disk full?")
    return {event["key"]: event["value"] for event in events}


def _watch(finished: threading.Event, system: SystemUnderTest, meter: EnergyMeter, label: str) -> int:
    """Follow the run's progress and energy, and return its peak memory."""
    process = psutil.Process()
    peak, seen = process.memory_info().rss, 0
    with progress(itertools.count(), label) as bar:
        while not finished.wait(_POLL_SECONDS):
            peak = max(peak, process.memory_info().rss)
            meter.read()
            fresh = system.completions[seen:]
            seen += len(fresh)
            bar.update(sum(count for _, count in fresh))
    meter.read()
    return max(peak, process.memory_info().rss)


def _noise(completions: list[tuple[float, int]]) -> float | None:
    if len(completions) <= _NOISE_WINDOWS:
        return None
    times, counts = np.array(sorted(completions)).T
    edges = np.linspace(0, len(times) - 1, _NOISE_WINDOWS + 1).astype(int)
    rates = np.diff(counts.cumsum()[edges]) / np.diff(times[edges])
    return float(rates.std(ddof=1) / rates.mean())
