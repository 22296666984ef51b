"""The regression gate: is a result worse than its baseline by more than a tolerance and the noise?"""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ssd.benchmark.comparison import Entry
from ssd.benchmark.results import Row
from ssd.errors import SsdError

_DEVIATIONS = 2  # of noise, before a loss counts
_MAX_NOISE_ALLOWANCE = 0.25  # so that a noisy run cannot excuse any loss at all
_SAME_SIZE = 0.05  # files of one network differ this little, by their metadata

Key = tuple[str, str]  # a configuration, and "AP" or a scenario
Reading = tuple[float | None, float]  # a value (None for an invalid run) and its noise


@dataclass(frozen=True)
class Check:
    configuration: str
    figure: str
    baseline: float
    result: float | None  # None where it is missing or invalid, which fails
    loss: float | None  # a share of the speed, or points of AP
    allowed: float

    @property
    def passed(self) -> bool:
        return self.loss is not None and self.loss <= self.allowed


def check_regressions(
    baseline: Sequence[Entry], results: Sequence[Entry], tolerance: float, max_ap_drop: float
) -> list[Check]:
    """A check for each valid figure of the baseline. Repeats of a configuration count by their median."""
    if audited := [entry.name for entry in (*baseline, *results) if entry.results.audit_config]:
        raise SsdError(f"{audited[0]} ran under an audit.config, so it is no result to gate on")
    name = _namer([*baseline, *results])
    now, checks = _readings(results, name), []
    for (configuration, figure), readings in _readings(baseline, name).items():
        before, noise_before = _pooled([reading for reading in readings if reading[0] is not None])
        if before is None:
            continue
        after, noise_after = _pooled(now.get((configuration, figure), []))
        noise = min(_DEVIATIONS * math.hypot(noise_before, noise_after), _MAX_NOISE_ALLOWANCE)
        allowed = max_ap_drop if figure == "AP" else tolerance + noise
        loss = None if after is None else _loss(figure, before, after)
        checks.append(Check(configuration, figure, before, after, loss, allowed))
    if not checks:
        raise SsdError("the baseline holds no valid figure to check against")
    return checks


def _loss(figure: str, before: float, after: float) -> float:
    if figure == "AP":
        return before - after
    return 1 - (before / after if figure.endswith("stream") else after / before)  # streams give latencies


def _namer(entries: Sequence[Entry]) -> Callable[[Row], str]:
    """Rows of the same name are one model. Version 0.1 stored no structure, so there the files' sizes stand for it."""
    if all(entry.row.structure for entry in entries):
        return lambda row: f"{row.model} ({row.structure})"

    def by_size(row: Row) -> str:
        sizes = (entry.row.size_bytes for entry in entries if entry.row.model == row.model)
        alike = min(size for size in sizes if math.isclose(size, row.size_bytes, rel_tol=_SAME_SIZE))
        return f"{row.model} ({alike:,} bytes)"

    return by_size


def _readings(entries: Sequence[Entry], model_name: Callable[[Row], str]) -> dict[Key, list[Reading]]:
    readings: dict[Key, list[Reading]] = defaultdict(list)
    for entry in entries:
        row = entry.row
        height, width = row.input_size
        scope = "bare" if row.adapter == "bare" else entry.results.scope
        name = f"{model_name(row)} {height}x{width} {row.runtime} {row.device} {row.precision} {scope}"
        if row.AP is not None:
            readings[name, "AP"].append((row.AP, 0))
        # As requested, not as used: left unset, they follow the machine and, in Server, a timing.
        requested = {"threads": row.requested_threads, "streams": row.requested_streams}
        name += "".join(f" {setting} {count}" for setting, count in requested.items() if count)
        for scenario, result in row.scenarios.items():
            # A stream's median, since the tail of a short run is mostly noise.
            value = result.p50_ms if scenario.endswith("stream") else result.value
            key = f"{name} batch {result.batch_size}", scenario
            readings[key].append((value if result.valid else None, result.noise or 0))
    return readings


def _pooled(readings: Sequence[Reading]) -> Reading:
    """The median, with the larger of the noise within the runs and that between them."""
    values = [value for value, _ in readings if value is not None]
    if not values or len(values) < len(readings):
        return None, 0
    middle = statistics.median(values)
    between = statistics.stdev(values) / middle if len(values) > 1 and middle else 0
    return middle, max(between, statistics.median(noise for _, noise in readings))
