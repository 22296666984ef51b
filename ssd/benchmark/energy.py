"""Energy from the hardware's own counters: RAPL for the CPU packages, and NVML for NVIDIA's GPUs."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pynvml

POWERCAP = Path("/sys/class/powercap")


@dataclass
class _Counter:
    source: str  # cpu or gpu
    read: Callable[[], float]  # joules
    wraps_at: float = 0.0
    readings: list[float] = field(default_factory=list)


class EnergyMeter:
    """For the whole of each device, idle power and other programs included. Read it more often than RAPL wraps."""

    def __init__(self) -> None:
        self._counters = [*_rapl_counters(), *_nvml_counters()]
        self._times: list[float] = []
        self.read()

    def read(self) -> None:
        self._times.append(time.perf_counter())
        for counter in self._counters:
            counter.readings.append(counter.read())

    def between(self, start: float, end: float) -> dict[str, float]:
        """Joules by source, between two times of `time.perf_counter`. A counter that stood still is left out."""
        joules: dict[str, float] = {}
        for counter in self._counters:
            steps = np.diff(counter.readings, prepend=counter.readings[0])
            used = np.where(steps < 0, steps + counter.wraps_at, steps).cumsum()
            before, after = np.interp([start, end], self._times, used)
            if after > before:
                joules[counter.source] = joules.get(counter.source, 0.0) + float(after - before)
        return joules


def _rapl_counters() -> list[_Counter]:
    """AMD's are under Intel's name too. Most systems let only root read them."""
    counters = []
    for zone in sorted(POWERCAP.glob("intel-rapl:*")):
        with suppress(OSError, ValueError):
            if (zone / "name").read_text(encoding="ascii").startswith("package"):
                read = partial(_joules_in, zone / "energy_uj")
                read()
                counters.append(_Counter("cpu", read, _joules_in(zone / "max_energy_range_uj")))
    return counters


def _joules_in(file: Path) -> float:
    return int(file.read_bytes()) / 1e6


def _nvml_counters() -> list[_Counter]:
    """Volta and later have the counter."""
    counters = []
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            read = partial(_gpu_joules, pynvml.nvmlDeviceGetHandleByIndex(index))
            read()
            counters.append(_Counter("gpu", read))
    return counters


def _gpu_joules(handle: object) -> float:
    return float(pynvml.nvmlDeviceGetTotalEnergyConsumption(handle)) / 1000
