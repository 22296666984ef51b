"""Running a model over a whole split."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

from ssd.data.images import load_image
from ssd.progress import progress
from ssd.runtimes.base import Runtime, Sample
from ssd.runtimes.machine import usable_cores
from ssd.structures import Detections, Split

_MAX_DECODERS = 16
_BATCHES_PER_WORKER = 4  # in one call of the runtime, so that few workers idle at its end


def detect_split(runtime: Runtime, split: Split, batch_size: int | None = None) -> list[Detections]:
    """Detections for each image, in the frame of its annotations. An unreadable image is an error.

    `batch_size` images go to the runtime at a time, while as many more are decoded.
    """
    chunk = batch_size or runtime.batch_size * runtime.workers * _BATCHES_PER_WORKER
    samples = _decode_ahead(runtime, split, chunk)
    detections: list[Detections] = []
    with progress(None, f"detecting in {split.name}", len(split)) as bar:
        while ready := list(islice(samples, chunk)):
            detections += runtime.run(ready)
            bar.update(len(ready))
    return detections


def load_sample(runtime: Runtime, split: Split, index: int) -> Sample:
    width, height = split.sizes[index]
    return runtime.prepare(load_image(split, index), (width, height))


def _decode_ahead(runtime: Runtime, split: Split, ahead: int) -> Iterator[Sample]:
    with ThreadPoolExecutor(min(usable_cores(), _MAX_DECODERS)) as decoders:
        pending: deque[Future[Sample]] = deque()
        for index in range(len(split)):
            pending.append(decoders.submit(load_sample, runtime, split, index))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
