"""Training batches in an order that depends only on the seed and the step: not on workers, ranks or restarts."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import starmap
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from ssd.data.augmentation import Sample
from ssd.data.samples import Samples
from ssd.data.shared_array import SharedArray
from ssd.errors import SsdError

_IN_ITS_SLOT = ...  # in place of images; it is itself again after pickling
_PREFETCH = 2  # batches for each worker
_MAX_SUBSTITUTES = 20  # images tried in place of an unreadable one
# Python's own default would import torch again in each worker, and run again a script that has no main guard.
_START_METHOD = "fork" if sys.platform == "linux" else None


class Job(NamedTuple):
    """One rank's micro-batch."""

    indices: list[int]
    seeds: list[tuple[int, int, int]]
    ends_step: bool
    share_done: float = 0.0  # of the run


class Batch(NamedTuple):
    images: Any  # uint8 N x H x W x 3
    boxes: Any  # float32 N x G x 4; zeros in padding
    labels: Any  # int64 N x G; -1 in padding
    indices: list[int]
    unreadable: dict[int, str]  # images that were passed over, with the reason
    ends_step: bool


@dataclass(frozen=True)
class BatchOrder:
    images: int
    batch_size: int  # over all ranks
    micro_batch_size: int
    steps_per_epoch: int
    steps: range
    seed: int
    rank: int = 0
    world_size: int = 1
    share_done: Callable[[int], float] = lambda step: 0.0

    def share(self) -> list[np.ndarray]:
        """This rank's places in each batch, by micro-batch."""
        places = np.array_split(np.arange(self.batch_size), self.world_size)[self.rank]
        return np.array_split(places, -(-len(places) // self.micro_batch_size))

    def __iter__(self) -> Iterator[Job]:
        share = self.share()
        for step in self.steps:
            epoch, number = divmod(step, self.steps_per_epoch)
            if number == 0 or step == self.steps.start:
                shuffled = np.random.default_rng((self.seed, epoch)).permutation(self.images)
            for places in share:
                indices = shuffled.take(number * self.batch_size + places, mode="wrap")
                yield Job(
                    indices.tolist(),
                    [(self.seed, step, place) for place in places.tolist()],
                    places is share[-1],
                    self.share_done(step),
                )


class Batches(Dataset[Batch]):
    def __init__(self, samples: Samples, few_shapes: bool = False) -> None:
        """With `few_shapes`, objects are padded to a power of two, so that a few CUDA graphs serve all batches."""
        self.samples, self.few_shapes = samples, few_shapes

    def __getitem__(self, job: Job) -> Batch:
        return self.make(job)

    def make(self, job: Job, out: np.ndarray | None = None) -> Batch:
        unreadable: dict[int, str] = {}
        drawn = [
            self._draw(index, seed, job.share_done, unreadable)
            for index, seed in zip(job.indices, job.seeds, strict=True)
        ]
        usable = [sample for sample in drawn if sample is not None]
        if len(usable) < len(drawn):
            return Batch(None, None, None, job.indices, unreadable, job.ends_step)
        images, boxes, labels = zip(*usable, strict=True)
        slots = max(1, *map(len, labels))
        if self.few_shapes:
            slots = max(32, 1 << (slots - 1).bit_length())
        padded = _pad(boxes, slots, 0, np.float32), _pad(labels, slots, -1, np.int64)
        return Batch(torch.from_numpy(np.stack(images, out=out)), *padded, job.indices, unreadable, job.ends_step)

    def _draw(
        self, index: int, seed: tuple[int, int, int], share_done: float, unreadable: dict[int, str]
    ) -> Sample | None:
        for substitute in range(index, index + _MAX_SUBSTITUTES):
            substitute %= len(self.samples.split)
            try:
                return self.samples.draw(substitute, seed, share_done)
            except SsdError as error:
                unreadable[substitute] = str(error)
        return None


class _Ring(Dataset[tuple[int, Batch]]):
    """Workers write images into slots that are used in turn. Fresh shared memory for each batch is far slower."""

    def __init__(self, batches: Batches, slots: int, images: int) -> None:
        width, height = batches.samples.augmentation.size
        self.batches = batches
        self.pixels: SharedArray | None = None
        with suppress(OSError):  # with no room for them, images go by pipe
            self.pixels = SharedArray(slots, images, height, width, 3)

    def __getitem__(self, numbered: tuple[int, Job]) -> tuple[int, Batch]:
        number, job = numbered
        slot = self._slot(number, len(job.indices))
        batch = self.batches.make(job, slot)
        if batch.images is None:
            return number, batch
        return number, batch._replace(images=batch.images.numpy() if slot is None else _IN_ITS_SLOT)

    def collect(self, number: int, batch: Batch) -> Batch:
        if batch.images is _IN_ITS_SLOT:
            return batch._replace(images=torch.from_numpy(self._slot(number, len(batch.indices))))
        return batch

    def _slot(self, number: int, images: int) -> np.ndarray | None:
        return self.pixels.values[number % self.pixels.shape[0], :images] if self.pixels else None


@contextmanager
def load_batches(batches: Batches, order: BatchOrder, workers: int) -> Iterator[Iterator[Batch]]:
    """A step's images are valid until the next step's are asked for."""
    if not workers:
        yield map(batches.make, order)
        return
    share = order.share()
    ring = _Ring(batches, _PREFETCH * workers + len(share) + 1, len(share[0]))
    loader = DataLoader(
        ring,
        batch_size=None,
        sampler=enumerate(order),
        num_workers=workers,
        collate_fn=_unchanged,
        worker_init_fn=_start_worker,
        prefetch_factor=_PREFETCH,
        multiprocessing_context=_START_METHOD,
    )
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)  # ends OpenCV's own threads, so that none holds a lock when the workers are forked
    iterator = iter(loader)
    cv2.setNumThreads(threads)
    try:
        yield starmap(ring.collect, _from_workers(iterator))
    finally:
        # They ignore the signal with which Python would end them at exit.
        iterator._shutdown_workers()  # type: ignore[attr-defined]


def _from_workers(batches: Iterator[Any]) -> Iterator[Any]:
    """A worker that dies while handing over a batch is reported as torch reports any other death."""
    try:
        yield from batches
    except (EOFError, ConnectionError) as error:
        raise RuntimeError(f"a DataLoader worker went away: {error!r}") from error


def _pad(arrays: tuple[np.ndarray, ...], slots: int, fill: int, dtype: type) -> np.ndarray:
    padded: np.ndarray = np.full((len(arrays), slots, *arrays[0].shape[1:]), fill, dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)] = array
    return padded


def _unchanged(batch: Any) -> Any:
    return batch


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)
    # Ctrl-C and pre-emption signal every process, and the trainer needs its workers until it has saved.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
