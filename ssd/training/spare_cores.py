"""Training on the cores that other programs leave.

torch's threads wait for each other after every layer. So when one of them shares a core, all of them crawl, and fewer
threads are many times as fast.
"""

import math
import os
import time
from collections.abc import Sequence

import psutil
import torch

from ssd.system.machine import usable_core_ids
from ssd.training.callbacks import Callback, Evaluation

_WINDOW_SECONDS = 0.5  # the system counts time in hundredths of a second
_BACKGROUND_LOAD = 0.3  # of a core, which is not worth giving a thread up for


class SpareCores(Callback):
    """Sets torch's thread count as the run goes, unless OMP_NUM_THREADS has fixed it. `close` puts it back."""

    def __init__(self) -> None:
        self._most = torch.get_num_threads()
        self._fixed = "OMP_NUM_THREADS" in os.environ
        self._since, self._others_before = time.monotonic(), seconds_used_by_others()

    def started(self, step: int, history: Sequence[Evaluation]) -> None:
        self._adjust()

    def stepped(self, step: int, share_done: float, loss: float, lr_factor: float) -> None:
        self._adjust()

    def _adjust(self) -> None:
        now = time.monotonic()
        if self._fixed or now - self._since < _WINDOW_SECONDS:
            return
        others = seconds_used_by_others()
        taken = math.ceil((others - self._others_before) / (now - self._since) - _BACKGROUND_LOAD)
        self._use(min(max(len(usable_core_ids()) - taken, 1), self._most))
        self._since, self._others_before = now, others

    def close(self) -> None:
        self._use(self._most)

    def _use(self, threads: int) -> None:
        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)


def seconds_used_by_others() -> float:
    """On the cores that this process may use, counted from an arbitrary moment."""
    ours = usable_core_ids()
    cores = [times for core, times in enumerate(psutil.cpu_times(percpu=True)) if core in ours]
    return sum(times.user + times.system for times in cores) - time.process_time()
