"""What a command prints, on any terminal or pipe."""

import io
import logging
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress

from ssd.system import distributed


class _Handler(logging.StreamHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A reader that has gone, such as `head`, does not stop the work."""
        if isinstance(sys.exception(), OSError):
            discard_output()
        else:
            super().handleError(record)


def show_only_our_messages(of: Sequence[str] = ("ssd", "benchmarks")) -> None:
    """Print what these loggers say, and no library's warnings."""
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class name may be outside the terminal's encoding
    for name in of:
        logger = logging.getLogger(name)
        logger.handlers = [_Handler(sys.stdout)]
        logger.setLevel(logging.INFO if distributed.rank() == 0 else logging.WARNING)
        logger.propagate = False


def show(text: str) -> None:
    try:
        print(text, flush=True)
    except BrokenPipeError:
        discard_output()


def show_error(error: Exception | str) -> None:
    with suppress(BrokenPipeError):
        print(f"error: {error}", file=sys.stderr)


def discard_output() -> None:
    """Python would otherwise fail again when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
