"""What one sample costs, in either scope."""

import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from ssd.config.benchmark import Scope
from ssd.core.detections import Detections
from ssd.core.structures import Split
from ssd.data.images import load_image, read_image
from ssd.errors import SsdError
from ssd.runtimes.base import Runtime
from ssd.runtimes.layers import Layer
from ssd.runtimes.sample import Sample
from ssd.runtimes.scoring import load_sample
from ssd.system.machine import usable_cores

_BREAKDOWN_IMAGES, _PROFILED_IMAGES = 9, 16


class Workload:
    """A split's images held in memory: resized for MLPerf's scope, or as the files' bytes for end to end."""

    def __init__(self, runtime: Runtime, split: Split, scope: Scope = "mlperf") -> None:
        if not len(split):
            raise SsdError(f"the {split.name} split has no images to time")
        self.runtime, self.split, self.scope = runtime, split, scope
        # The rules hold 256 samples at a time for the small model, and 64 for the large ones.
        small = runtime.host_size is not None and max(runtime.host_size) <= 512 and not runtime.spec.tile
        self.capacity = min(len(split), 256 if small else 64)
        # Decoding is the host's work, and needs threads of its own beside those that feed the device.
        self.workers = runtime.workers if scope == "mlperf" else max(runtime.workers, usable_cores())
        self._held: dict[int, Any] = {}

    @property
    def loaded(self) -> list[int]:
        return list(self._held)

    def load(self, indices: Iterable[int] | None = None) -> None:
        """Hold these images and no others. By default, as many as fit, spread over the split."""
        if indices is None:
            indices = np.linspace(0, len(self.split) - 1, self.capacity).astype(int).tolist()
        indices = list(indices)
        with ThreadPoolExecutor(usable_cores()) as readers:
            self._held = dict(zip(indices, readers.map(self._read, indices), strict=True))

    def run(self, indices: Sequence[int], spread: bool = True) -> list[Detections]:
        """All that is timed. A caller that is itself one of the workers does not `spread` it among them."""
        samples = [self._held[index] if self.scope == "mlperf" else self._decoded(index) for index in indices]
        return self.runtime.run(samples, spread)

    def warm_up(self) -> float:
        """Run each batch size, so that nothing compiles while timed. Returns the first call's milliseconds."""
        self.load()
        sizes = self.runtime.batch_sizes if self.runtime.static else sorted({1, self.runtime.batch_size})
        batches = (np.resize(self.loaded, size).tolist() for size in sizes)
        first, *_ = [_milliseconds(partial(self.run, batch)) for batch in batches]
        return first

    def breakdown(self) -> dict[str, float]:
        """The median milliseconds of each stage for one image, with nothing else running."""
        decode, resize, model, samples = [], [], [], []
        for index in self.loaded[:_BREAKDOWN_IMAGES]:
            image = load_image(self.split, index)
            samples.append(self.runtime.prepare(image))
            decode.append(_milliseconds(partial(load_image, self.split, index)))
            resize.append(_milliseconds(partial(self.runtime.prepare, image)))
            model.append(_milliseconds(partial(self.runtime.run, samples[-1:])))
        stages = {"decode": statistics.median(decode), "resize": statistics.median(resize)}
        total, share = statistics.median(model), self.runtime.postprocess_share(samples)
        if share is None:
            return stages | {"network_and_postprocess": total}
        return stages | {"network": total * (1 - share), "postprocess": total * share}

    def layers(self) -> list[Layer]:
        samples = [load_sample(self.runtime, self.split, index) for index in self.loaded[:_PROFILED_IMAGES]]
        return self.runtime.profile_layers(samples)

    def _decoded(self, index: int) -> Sample:
        width, height = self.split.sizes[index].tolist()
        image = read_image(self._held[index], (width, height), None, self.split.decoding)
        return self.runtime.prepare(image, (width, height))

    def _read(self, index: int) -> Any:
        if index in self._held:
            return self._held[index]
        sample = load_sample(self.runtime, self.split, index)  # in either scope, to name a bad file
        return sample if self.scope == "mlperf" else self.split.path(index).read_bytes()


def _milliseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - start)
