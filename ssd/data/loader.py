"""Training batches in an order that depends only on the seed and the step: not on workers, ranks or restarts."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from ssd.data.augmentation import Sample
from ssd.data.samples import Samples
from ssd.errors import SsdError

_MAX_SUBSTITUTES = 20  # images tried in place of an unreadable one


class Job(NamedTuple):
    """One rank's micro-batch."""

    indices: list[int]
    seeds: list[tuple[int, int, int]]
    ends_step: bool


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
                )


class Batches(Dataset[Batch]):
    def __init__(self, samples: Samples, few_shapes: bool = False) -> None:
        """With `few_shapes`, objects are padded to a power of two, so that compiled code is reused."""
        self.samples, self.few_shapes = samples, few_shapes

    def __getitem__(self, job: Job) -> Batch:
        unreadable: dict[int, str] = {}
        drawn = [self._draw(index, seed, unreadable) for index, seed in zip(job.indices, job.seeds, strict=True)]
        usable = [sample for sample in drawn if sample is not None]
        if len(usable) < len(drawn):
            return Batch(None, None, None, job.indices, unreadable, job.ends_step)
        images, boxes, labels = zip(*usable, strict=True)
        slots = max(1, *map(len, labels))
        if self.few_shapes:
            slots = max(16, 1 << (slots - 1).bit_length())
        padded = _pad(boxes, slots, 0, np.float32), _pad(labels, slots, -1, np.int64)
        return Batch(self.stack(images), *padded, job.indices, unreadable, job.ends_step)

    def stack(self, images: tuple[Any, ...]) -> Any:
        """In a worker, straight into shared memory; where there is too little, an array goes by pipe instead."""
        stacked = torch.empty((len(images), *images[0].shape), dtype=torch.uint8)
        if get_worker_info():
            try:
                stacked.share_memory_()
            except RuntimeError:
                return np.stack(images)
        np.stack(images, out=stacked.numpy())
        return stacked

    def _draw(self, index: int, seed: tuple[int, int, int], unreadable: dict[int, str]) -> Sample | None:
        for substitute in range(index, index + _MAX_SUBSTITUTES):
            substitute %= len(self.samples.split)
            try:
                return self.samples.draw(substitute, seed)
            except SsdError as error:
                unreadable[substitute] = str(error)
        return None


@contextmanager
def load_batches(batches: Batches, order: BatchOrder, workers: int, pin: bool = False) -> Iterator[Iterator[Batch]]:
    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=order,
        num_workers=workers,
        collate_fn=_unchanged,
        pin_memory=pin,
        worker_init_fn=_start_worker,
    )
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)  # ends OpenCV's own threads, so that none holds a lock when the workers are forked
    iterator = iter(loader)
    cv2.setNumThreads(threads)
    try:
        yield _from_workers(iterator) if workers else iterator
    finally:
        if workers:  # they ignore the signal with which Python would end them at exit
            iterator._shutdown_workers()  # type: ignore[attr-defined]


def _from_workers(batches: Iterator[Batch]) -> Iterator[Batch]:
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
