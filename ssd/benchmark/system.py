"""The system under test: LoadGen's samples go into one queue, from which workers form batches."""

import math
import threading
import time
from collections import deque
from collections.abc import Sequence

import mlperf_loadgen as lg

from ssd.benchmark.accuracy_log import AccuracyLog
from ssd.benchmark.workload import Workload
from ssd.config.benchmark import Scenario


class SystemUnderTest:
    """For one LoadGen run. An exception must not cross LoadGen's C++ frames, so it is kept in `failure`."""

    def __init__(self, workload: Workload, scenario: Scenario, accuracy: bool) -> None:
        self.failure: BaseException | None = None
        self.completions: list[tuple[float, int]] = []  # (time, samples) of each batch
        self._workload = workload
        self._log = AccuracyLog(workload.split) if accuracy else None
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
        while batch := self._take():
            self._answer(*zip(*batch, strict=True))

    def _take(self) -> list[tuple[int, int]]:
        """What is waiting, up to a batch and to one stream's share. A batch never waits to fill up."""
        runtime = self._workload.runtime
        with self._changed:
            while not self._waiting or (self.failure and self._hold_after_failure):
                if self._closed:
                    return []
                self._changed.wait()
            count = min(runtime.batch_size, math.ceil(len(self._waiting) / runtime.streams))
            return [self._waiting.popleft() for _ in range(count)]

    def _answer(self, ids: Sequence[int], indices: Sequence[int]) -> None:
        payloads = []  # these arrays must outlive the call that completes their samples
        if self.failure is None:
            try:
                detections = self._workload.run(indices)
                if self._log:
                    payloads = list(map(self._log.encode, indices, detections))
            except Exception as error:
                self.failure = error
        places = [(rows.ctypes.data, rows.nbytes) for rows in payloads] or [(0, 0)] * len(ids)
        lg.QuerySamplesComplete([lg.QuerySampleResponse(key, *place) for key, place in zip(ids, places, strict=True)])
        self.completions.append((time.perf_counter(), len(ids)))
