"""The events of a training run, and the callbacks that print and record them."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from ssd.system.files import FORMAT_VERSION, write_bytes
from ssd.system.progress import progress

log = logging.getLogger(__name__)

Evaluation = dict[str, Any]  # a line of history.jsonl
_LINE = "epoch {epoch:>3} {seconds:6.0f} s {images_per_s:7.1f} images/s  loss {loss:.3f}  AP {AP:.3f}  AP50 {AP50:.3f}"


class Callback:
    """Override the events that you want. Epochs count from 1. Under torchrun, only rank 0 has the callbacks."""

    def started(self, step: int, history: Sequence[Evaluation]) -> None:
        """`step` is above 0 in a resumed run."""

    def epoch_started(self, epoch: int) -> None: ...

    def stepped(self, step: int, share_done: float, loss: float, lr_factor: float) -> None: ...

    def epoch_finished(self, epoch: int) -> None: ...

    def evaluation_started(self, epoch: int) -> None: ...

    def evaluated(self, history: Sequence[Evaluation]) -> None:
        """The new evaluation is the last."""

    def finished(self, reached_target: bool) -> None:
        """Training is over. An interrupted run does not get here."""


class Console(Callback):
    def started(self, step: int, history: Sequence[Evaluation]) -> None:
        self.bar: Any = progress(None, "training", total=1000)
        self.bar.bar_format = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"

    def epoch_started(self, epoch: int) -> None:
        self.bar.set_description(f"epoch {epoch}", refresh=False)

    def stepped(self, step: int, share_done: float, loss: float, lr_factor: float) -> None:
        self.bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
        self.bar.update(int(1000 * share_done) - self.bar.n)

    def evaluated(self, history: Sequence[Evaluation]) -> None:
        self.bar.clear()
        log.info(_LINE.format_map(history[-1]))

    def finished(self, reached_target: bool) -> None:
        self.bar.close()


class History(Callback):
    """Rewrites the file whole, so that after a resume it holds exactly what the checkpoint does."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def started(self, step: int, history: Sequence[Evaluation]) -> None:
        self.evaluated(history)

    def evaluated(self, history: Sequence[Evaluation]) -> None:
        lines = [{**line, "format_version": FORMAT_VERSION} for line in history]
        write_bytes(self.path, msgspec.json.Encoder().encode_lines(lines))
