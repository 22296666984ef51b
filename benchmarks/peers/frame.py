"""Measuring contenders in turns. A machine's speed drifts, so only ratios within a round are trusted."""

import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

import ssd
from ssd.config.data import DataSettings
from ssd.data.dataset import Dataset, open_dataset
from ssd.errors import SsdError
from ssd.system.progress import progress

Measure = Callable[[int], float]  # from the round's number, which may serve as a seed, to one figure


@dataclass(frozen=True)
class Context:
    """What a work is given."""

    files: Mapping[str, Path]  # the path settings that are set, by name
    sizes: Mapping[str, int]  # and those that say how large a generated input is
    data: DataSettings
    seconds: float
    threads: int
    scratch: Path  # deleted when the work is over
    folder: Path  # the results' folder, for what is worth keeping
    device: str = "cuda"

    def dataset(self, root: str | None = None) -> Dataset:
        """The data set of `data.root`, or of the path setting with this name."""
        return open_dataset(replace(self.data, root=(self.files[root],)) if root else self.data)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))


@dataclass(frozen=True)
class Contest:
    """One row of the table: the best of `ours` against the best of `peers`."""

    title: str
    unit: str  # more is better for a rate, ending in /s, and for AP; any other is a time
    ours: dict[str, Measure]
    peers: dict[str, Measure]
    target: float | None = None  # the least ratio; with no peer, the longest time
    shown: dict[str, Measure] = field(default_factory=dict)  # measured alike, but outside the ratio
    facts: dict[str, Any] = field(default_factory=dict)  # such as each side's AP; a measure may add to it
    rounds: int | None = None  # the most, for a slow contest


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float
    values: list[float]

    @classmethod
    def of(cls, values: list[float]) -> "Spread":
        return cls(statistics.median(values), min(values), max(values), values)

    def __str__(self) -> str:
        return f"{self.median:.4g} ({self.low:.4g} to {self.high:.4g})"


@dataclass(frozen=True)
class Outcome:
    title: str
    unit: str
    figures: dict[str, Spread]  # of every contender
    ours: str  # our best
    peer: str | None  # and theirs
    ratios: dict[str, Spread]  # how many times faster our best is than each other side, round by round
    target: float | None
    met: bool | None
    facts: dict[str, Any]


def hold(contest: Contest, rounds: int) -> Outcome:
    contenders = contest.ours | contest.peers | contest.shown
    values: dict[str, list[float]] = {name: [] for name in contenders}
    for number in progress(range(min(rounds, contest.rounds or rounds)), contest.title, unit="round"):
        # Every other round runs backwards, so that a steady drift favours nobody.
        for name in reversed(contenders) if number % 2 else contenders:
            values[name].append(contenders[name](number))
    figures = {name: Spread.of(series) for name, series in values.items()}
    more_is_better = contest.unit.endswith(("/s", "AP"))

    def speed(name: str) -> float:
        return figures[name].median if more_is_better else -figures[name].median

    def ratio(mine: float, theirs: float) -> float:
        """An AP may be 0, and a time infinite where its target was not reached. Two such are a draw."""
        if mine == theirs:
            return 1.0
        above, below = (mine, theirs) if more_is_better else (theirs, mine)
        return above / below if below else math.inf

    ours, peer = max(contest.ours, key=speed), max(contest.peers, key=speed, default=None)
    ratios = {
        name: Spread.of([ratio(mine, theirs) for mine, theirs in zip(values[ours], values[name], strict=True)])
        for name in contest.peers | contest.shown
    }
    met = None
    if contest.target is not None:
        met = ratios[peer].median >= contest.target if peer else figures[ours].median <= contest.target
    return Outcome(contest.title, contest.unit, figures, ours, peer, ratios, contest.target, met, contest.facts)


def run_python(*words: str | Path, status: int = 0) -> tuple[float, str]:
    """The seconds that a new interpreter takes with these arguments, and its output."""
    search_path = [str(Path(ssd.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(search_path)}
    start = time.perf_counter()
    process = subprocess.run([sys.executable, *words], capture_output=True, text=True, env=environment, check=False)
    seconds = time.perf_counter() - start
    if process.returncode != status:
        *_, last_line = ["no output", *(process.stdout + process.stderr).strip().splitlines()]
        raise SsdError(f"a contender exited with status {process.returncode}: {last_line}")
    return seconds, process.stdout


def run_ssd(*words: str | Path, status: int = 0) -> float:
    """The seconds that `ssd WORDS` takes, as a process of its own."""
    return run_python("-c", "from ssd.cli.main import main; raise SystemExit(main())", *words, status=status)[0]
