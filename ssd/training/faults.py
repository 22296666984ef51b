"""Signals and failures that a long run meets, turned into a saved run or a line that names the cause."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ssd.errors import SsdError, is_out_of_memory


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """An event that SIGTERM or Ctrl-C sets. A second Ctrl-C stops at once."""
    requested = threading.Event()

    def request(number: int, _: object) -> None:
        if requested.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        requested.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, request) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def explained(micro_batch_size: int) -> Iterator[None]:
    """torch raises all of these as a plain RuntimeError, so only their text tells them apart."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            smaller = f"train.micro_batch_size={micro_batch_size // 2}, which keeps the batch size"
            raise SsdError(
                f"out of memory: try {smaller if micro_batch_size > 1 else 'a smaller model.input_size'}"
            ) from error
        text = str(error).lower()
        if "dataloader worker" in text and "caught" not in text:
            raise SsdError(
                "a loader worker died, often for lack of memory: resume the run with a lower train.workers"
            ) from error
        raise
