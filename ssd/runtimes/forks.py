"""A forked child has none of its parent's threads, and a runtime that has started some would wait for them for ever."""

import os
import sys

from ssd.errors import SsdError

_threaded_in: dict[str, int] = {}  # a runtime's name -> the process in which it started threads


def note_threads(runtime: str) -> None:
    _threaded_in.setdefault(runtime, os.getpid())


def check(runtime: str) -> None:
    """Call it before loading or running. torch goes on with one thread, as its own loader's workers do."""
    if _threaded_in.get(runtime, os.getpid()) == os.getpid():
        return
    if runtime == "torch":
        sys.modules["torch"].set_num_threads(1)
        return
    raise SsdError(
        f"this process was forked after a model was loaded, and {runtime}'s threads do not survive that. Call ssd.load "
        "only in the children (for gunicorn, without --preload), or start them with multiprocessing's 'spawn'"
    )
