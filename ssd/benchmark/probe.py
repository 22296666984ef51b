"""A short measurement without LoadGen: to set its rates, and to rank settings."""

import itertools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from ssd.benchmark.workload import Workload


@dataclass(frozen=True)
class Probe:
    images_per_s: float
    latencies: np.ndarray  # seconds, of each batch

    def percentile_ms(self, percent: float) -> float:
        return 1000 * float(np.percentile(self.latencies, percent))


def time_calls[Item](
    run: Callable[[list[Item]], object], items: Sequence[Item], seconds: float, callers: int = 1, batch_size: int = 1
) -> Probe:
    """`callers` threads run batches back to back: for `seconds`, and at least two each."""
    start = time.perf_counter()

    def call(caller: int) -> list[float]:
        supply = itertools.islice(itertools.cycle(items), caller * batch_size, None)
        marks = [time.perf_counter()]
        while marks[-1] - start < seconds or len(marks) < 3:
            run(list(itertools.islice(supply, batch_size)))
            marks.append(time.perf_counter())
        return marks

    with ThreadPoolExecutor(callers) as pool:
        latencies = np.concatenate([np.diff(marks) for marks in pool.map(call, range(callers))])
    return Probe(len(latencies) * batch_size / (time.perf_counter() - start), latencies)


def probe(workload: Workload, seconds: float, batch_size: int = 1) -> Probe:
    """One query at a time."""
    return time_calls(workload.run, workload.loaded, seconds, 1, batch_size)


def probe_saturated(workload: Workload, seconds: float) -> Probe:
    """With the device kept full."""
    return time_calls(workload.run, workload.loaded, seconds, workload.workers, workload.runtime.batch_size)
