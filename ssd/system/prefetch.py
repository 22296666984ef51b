"""Work done on other threads ahead of its use, in bounded memory."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def thread_pool(threads: int | None = None) -> Iterator[ThreadPoolExecutor]:
    """A pool after which it is safe to fork.

    Python's join returns while a thread still runs OpenCV's clean-up under a lock. A loader worker forked at that
    moment would wait for the lock for ever. So this waits until Linux, where workers are forked, has ended the threads.
    """
    started: list[int] = []
    with ThreadPoolExecutor(threads, initializer=lambda: started.append(threading.get_native_id())) as pool:
        yield pool
    while any(Path(f"/proc/self/task/{thread}").exists() for thread in started):
        time.sleep(0.0002)


def map_ahead[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int, threads: int
) -> Iterator[Result]:
    """`map`, in order, with up to `ahead` results in the making. `Executor.map` needs Python 3.14 for that."""
    with thread_pool(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def read_ahead[Item](items: Iterator[Item], ahead: int) -> Iterator[Item]:
    """`items`, of which one other thread makes up to `ahead` before they are asked for."""
    end: Any = object()
    made = map_ahead(lambda _: next(items, end), itertools.count(), ahead, threads=1)
    return itertools.takewhile(lambda item: item is not end, made)
