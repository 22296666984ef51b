"""Running a model over a whole split."""

from functools import partial
from itertools import batched

from ssd.core.detections import Detections
from ssd.core.structures import Split
from ssd.data.images import load_image
from ssd.runtimes.base import Runtime
from ssd.runtimes.sample import Sample
from ssd.system.machine import usable_cores
from ssd.system.prefetch import map_ahead
from ssd.system.progress import progress

_MAX_DECODERS = 16
_BATCHES_PER_WORKER = 4  # in one call of the runtime, so that few workers idle at its end


def detect_split(runtime: Runtime, split: Split) -> list[Detections]:
    """Detections for each image, in the frame of its annotations. An unreadable image is an error."""
    chunk = runtime.batch_size * runtime.workers * _BATCHES_PER_WORKER  # run while as many more are decoded
    decoders = min(usable_cores(), _MAX_DECODERS)
    if runtime.spec.tile:  # each photo is many batches
        chunk = decoders
    samples = map_ahead(partial(load_sample, runtime, split), range(len(split)), chunk, decoders)
    detections: list[Detections] = []
    with progress(range(len(split)), f"detecting in {split.name}") as bar:
        for ready in batched(samples, chunk):
            detections += runtime.run(ready)
            bar.update(len(ready))
    return detections


def load_sample(runtime: Runtime, split: Split, index: int) -> Sample:
    width, height = split.sizes[index]
    return runtime.prepare(load_image(split, index), (width, height))
