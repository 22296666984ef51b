"""The system under test: LoadGen's samples go into one queue, from which workers form batches."""

import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Sequence

import mlperf_loadgen as lg

from ssd.benchmark.accuracy_log import ROW_BYTES, AccuracyLog
from ssd.benchmark.workload import Workload
from ssd.config.benchmark import Scenario

_OFFLINE_TURN_SECONDS = 0.05  # of work that a worker takes at once, so that it locks and answers seldom


class SystemUnderTest:
    """For one LoadGen run. An exception must not cross LoadGen's C++ frames, so it is kept in `failure`."""

    def __init__(self, workload: Workload, scenario: Scenario) -> None:
        self.failure: BaseException | None = None
        self.completions: list[tuple[float, int]] = []  # (time, samples) of each batch
        self.started: float | None = None  # the time of the first query
        self._workload = workload
        self._log = AccuracyLog(workload.split, len(workload.runtime.spec.classes))
        self._is_offline = scenario == "offline"
        self._waiting: deque[tuple[int, int]] = deque()  # (LoadGen's id, image index)
        self._changed = threading.Condition()
        self._closed = False
        # LoadGen cannot be told to stop. Empty answers use up a stream's queries at once, while
        # Server keeps its schedule unless too many go unanswered: there they are held until `flush`.
        self._hold_after_failure = scenario == "server"
        count = 0 if scenario == "single_stream" else workload.workers
        self._workers = [threading.Thread(target=self._work, daemon=True) for _ in range(count)]
        for worker in self._workers:
            worker.start()

    def load(self, indices: Sequence[int]) -> None:
        try:
            self._workload.load(indices)
        except Exception as error:
            self.failure = error

    def issue(self, ids: Sequence[int], indices: Sequence[int]) -> None:
        self.started = self.started or time.perf_counter()
        if not self._workers:  # one sample at a time gains nothing from a change of thread
            self._answer(ids, indices)
            return
        with self._changed:
            self._waiting.extend(zip(ids, indices, strict=True))
            self._changed.notify(len(ids))

    def flush(self) -> None:
        with self._changed:
            self._hold_after_failure = False
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for worker in self._workers:
            worker.join()

    def _work(self) -> None:
        batches = 1
        while samples := self._take(batches):
            start = time.perf_counter()
            self._answer(*zip(*samples, strict=True))
            if self._is_offline:  # where no sample's latency counts
                fitting = batches * _OFFLINE_TURN_SECONDS / (time.perf_counter() - start)
                batches = max(1, min(int(fitting), 2 * batches))

    def _take(self, batches: int) -> list[tuple[int, int]]:
        """What is waiting, up to so many batches and to one stream's share. A batch never waits to fill up."""
        runtime = self._workload.runtime
        with self._changed:
            while not self._waiting or (self.failure and self._hold_after_failure):
                if self._closed:
                    return []
                self._changed.wait()
            fair_batches = max(1, len(self._waiting) // (runtime.batch_size * len(self._workers)))
            count = min(
                runtime.batch_size * min(batches, fair_batches), math.ceil(len(self._waiting) / runtime.streams)
            )
            return [self._waiting.popleft() for _ in range(count)]

    def _answer(self, ids: Sequence[int], indices: Sequence[int]) -> None:
        """The same answers in both modes, as the rules require."""
        address, sizes = 0, [0] * len(ids)
        if self.failure is None:
            try:
                detections = self._workload.run(indices, spread=False)
                rows = self._log.encode(indices, detections)  # which must outlive the call that completes them
                address, sizes = rows.ctypes.data, [ROW_BYTES * len(found) for found in detections]
            except Exception as error:
                self.failure = error
        addresses = itertools.accumulate(sizes, initial=address)
        lg.QuerySamplesComplete(list(map(lg.QuerySampleResponse, ids, addresses, sizes)))
        self.completions.append((time.perf_counter(), len(ids)))
