"""What the results come to: the file to ship, and where the errors are."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ssd.benchmark.results import Row
from ssd.evaluation.metrics import Analysis

KEPT_SHARE = 0.99  # of float AP, MLPerf Inference's own accuracy bound
_MATRIX_CLASSES = 10


def fastest_accurate(rows: Sequence[Row], float_ap: float | None) -> Row | None:
    """Among valid runs that keep the accuracy: the lowest latency, or if none was timed, the most images/s.

    Without the checkpoint's `float_ap`, the best AP among the rows stands in for it.
    """
    reference = max((row.AP or 0 for row in rows), default=0) if float_ap is None else float_ap
    kept = [row for row in rows if row.AP is not None and KEPT_SHARE * reference <= row.AP]

    def valid_in(scenario: str) -> list[Row]:
        return [row for row in kept if any(name == scenario and run.valid for name, run in row.scenarios.items())]

    by_latency = min(valid_in("single_stream"), key=lambda row: row.p50_ms or 0, default=None)
    return by_latency or max(valid_in("offline"), key=lambda row: row.images_per_s or 0, default=None)


@dataclass(frozen=True)
class Matrix:
    """Rows are true classes and columns predicted: `names`, the other classes if `folded`, and then nothing."""

    names: list[str]
    folded: int  # how many classes share the row and column after `names`
    counts: list[list[int]]


def confusion_matrix(analysis: Analysis) -> Matrix:
    """All the classes if they fit on a page, or else those that are mixed up most."""
    mixed_up: Counter[str | None] = Counter()
    for cell in analysis.confusion:
        if cell.truth != cell.predicted and None not in (cell.truth, cell.predicted):
            mixed_up.update({cell.truth: cell.count, cell.predicted: cell.count})
    tallies = {name: tally for name, tally in analysis.per_class.items() if tally.found + tally.false + tally.missed}
    names = list(tallies)
    if len(names) > _MATRIX_CLASSES + 1:
        names.sort(key=lambda name: (-mixed_up[name], -tallies[name].false - tallies[name].missed))
        del names[_MATRIX_CLASSES:]
    folded = len(tallies) - len(names)
    size = len(names) + bool(folded) + 1
    place: dict[str | None, int] = {name: index for index, name in enumerate(names)}
    place[None] = size - 1
    counts = [[0] * size for _ in range(size)]
    for cell in analysis.confusion:
        counts[place.get(cell.truth, len(names))][place.get(cell.predicted, len(names))] += cell.count
    return Matrix(names, folded, counts)
