"""The report's charts, as positions in percent. The page lays them out, so their text is legible at any width."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ssd.benchmark.results import Row
from ssd.evaluation.metrics import Analysis
from ssd.report.run import HistoryLine

Point = tuple[float, float]

_COLOURS = 7  # in the style sheet
_TICKS = 5  # the most intervals on an axis


@dataclass(frozen=True)
class Axis:
    label: str
    step: float
    steps: int

    @classmethod
    def up_to(cls, label: str, top: float, min_step: float = 0) -> "Axis":
        """From zero to a round number at or above `top`."""
        rough = max((top or 1) / _TICKS, min_step)
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * 0.999)
        return cls(label, step, max(1, math.ceil(round(top / step, 6))))

    def at(self, value: float) -> float:
        return round(100 * value / (self.step * self.steps), 2)

    def ticks(self) -> list[tuple[float, str]]:
        return [(self.at(index * self.step), f"{index * self.step:g}") for index in range(self.steps + 1)]


@dataclass(frozen=True)
class Series:
    name: str | None  # in the legend
    style: str  # a CSS class
    points: Sequence[Point]


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    lines: list[Series] = field(default_factory=list)
    dots: list[Series] = field(default_factory=list)

    def path(self, line: Series) -> str:
        return " ".join(f"{self.x.at(x):g},{100 - self.y.at(y):.4g}" for x, y in line.points)


def accuracy_by_epoch(history: Sequence[HistoryLine]) -> Chart:
    best = max(history, key=lambda line: line.AP)
    return Chart(
        _epochs(history),
        Axis.up_to("validation AP", max(line.AP50 for line in history)),
        [
            Series("AP", "c0", [(line.epoch, line.AP) for line in history]),
            Series("AP50", "c1", [(line.epoch, line.AP50) for line in history]),
        ],
        [Series(f"best, epoch {best.epoch:g}", "c0", [(best.epoch, best.AP)])],
    )


def loss_by_epoch(history: Sequence[HistoryLine]) -> Chart:
    points = [(line.epoch, line.loss) for line in history if line.loss is not None]
    top = max((loss for _, loss in points), default=1)
    lines, last = [Series("loss", "c2", points)], [Series(None, "c2", points[-1:])]
    return Chart(_epochs(history), Axis.up_to("training loss", top), lines, last)


def by_threshold(analysis: Analysis) -> Chart:
    lines = [
        Series(name, style, [(point.threshold, getattr(point, name)) for point in analysis.operating_points])
        for name, style in (("precision", "c1"), ("recall", "c2"), ("F1", "c0 bold"))
    ]
    threshold = analysis.threshold
    shown = threshold is not None and 0 <= threshold <= 1  # a detections file may hold any scores
    dots = [Series(f"best, at {threshold:.3f}", "c0", [(threshold or 0, analysis.F1)])] if shown else []
    return Chart(Axis.up_to("score threshold", 1), Axis.up_to("fraction", 1), lines, dots)


def precision_by_recall(curves: dict[str, list[float]]) -> Chart:
    """A colour for each of a few classes. Many are a grey backdrop to their mean."""
    named = len(curves) <= _COLOURS
    lines = [
        Series(name, f"c{index}", corners(curve)) if named else Series(None, "faint", corners(curve))
        for index, (name, curve) in enumerate(curves.items())
    ]
    if not named:
        mean = np.mean(list(curves.values()), axis=0).tolist()
        lines.append(Series(f"mean of {len(curves)} classes", "c0 bold", corners(mean)))
    return Chart(Axis.up_to("recall", 1), Axis.up_to("precision", 1), lines)


def corners(curve: Sequence[float]) -> list[Point]:
    """A precision curve without the points that lie within a level stretch."""
    last = len(curve) - 1
    return [(i / last, y) for i, y in enumerate(curve) if i in (0, last) or not curve[i - 1] == y == curve[i + 1]]


def accuracy_by_latency(rows: Sequence[Row]) -> Chart | None:
    timed = [(row, row.p50_ms, row.AP) for row in rows if row.p50_ms is not None and row.AP is not None]
    if not timed:
        return None
    return Chart(
        Axis.up_to("median latency, ms", 1.05 * max(latency for _, latency, _ in timed)),
        Axis.up_to("AP", min(1, 1.1 * max(ap for *_, ap in timed))),
        dots=[
            Series(f"{row.runtime} {row.precision}", f"c{index % _COLOURS}", [(latency, ap)])
            for index, (row, latency, ap) in enumerate(timed)
        ],
    )


def _epochs(history: Sequence[HistoryLine]) -> Axis:
    return Axis.up_to("epoch", history[-1].epoch, min_step=1)
