"""torchrun's process group. In a single process every call is trivial, and torch is not imported."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from ssd.errors import SsdError

_TIMEOUT = timedelta(hours=1)  # ranks wait this long for the slowest, which may be scoring a large set


def rank() -> int:
    return int(os.environ.get("RANK", 0))


def local_rank() -> int:
    """Among the ranks of this machine, which torchrun numbers in a row."""
    return int(os.environ.get("LOCAL_RANK", 0))


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


@contextmanager
def session() -> Iterator[None]:
    """Join torchrun's group, if there is one, for the length of the block."""
    if world_size() == 1:
        yield
        return
    import torch
    import torch.distributed as dist

    # Imported later, its default arguments would keep the group alive, and gloo's threads can then abort the exit.
    import torch.distributed.nn.functional

    if dist.is_initialized():  # by an outer session
        yield
        return
    backend = "gloo"
    if torch.cuda.is_available():
        torch.cuda.set_device(local_rank() % torch.cuda.device_count())
        backend = "cpu:gloo,cuda:nccl"
    dist.init_process_group(backend, timeout=_TIMEOUT)
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, dist.DistError) or "gloo" in str(error):
            raise SsdError(f"rank {rank()} lost contact with another rank, whose own error says why") from error
        raise
    dist.destroy_process_group()


def on_first_rank[Value](function: Callable[[], Value]) -> Value:
    """Call `function` on rank 0 alone. Every rank gets its result, or its error."""
    return on_every_rank(lambda: function() if rank() == 0 else None)[0]  # type: ignore[return-value]


@contextmanager
def others_waiting() -> Iterator[None]:
    """No rank leaves the block before rank 0 does, however long that takes.

    A node's torchrun exits five minutes after its own ranks, and can take the rendezvous, and so rank 0, with it.
    """
    if world_size() == 1:
        yield
        return
    import torch.distributed as dist

    patient: Any = dist.new_group(backend="gloo", timeout=timedelta(days=7))
    yield
    dist.barrier(patient)
    dist.destroy_process_group(patient)


def on_every_rank[Value](function: Callable[[], Value]) -> list[Value]:
    """Every rank's result. An `SsdError` on any rank is raised on all, so none is left waiting."""
    outcome: Value | SsdError
    try:
        outcome = function()
    except SsdError as error:
        outcome = error
    outcomes = _gather(outcome)
    for each in outcomes:
        if isinstance(each, SsdError):
            raise each
    return outcomes


def map_shards[Value](function: Callable[[range], list[Value]], count: int) -> list[Value]:
    """Share `range(count)` among the ranks, each index once, and give every rank all results in order."""
    shard = range(count * rank() // world_size(), count * (rank() + 1) // world_size())
    return [item for part in on_every_rank(lambda: function(shard) if shard else []) for item in part]


def largest(*values: float) -> list[float]:
    """The largest of each value over the ranks. It is cheap enough for every step, and never waits for a GPU."""
    if world_size() == 1:
        return list(values)
    import torch
    import torch.distributed as dist

    shared = torch.tensor(values, dtype=torch.float64)
    dist.all_reduce(shared, dist.ReduceOp.MAX)
    return shared.tolist()


def _gather(value: Any) -> list[Any]:
    if world_size() == 1:
        return [value]
    import torch.distributed as dist

    values = [None] * world_size()
    dist.all_gather_object(values, value)
    return values
