"""Finding the rates at which LoadGen's runs are valid. Only LoadGen says whether one is."""

from collections.abc import Callable
from typing import Protocol

_FIRST_LOAD = 0.8  # of the probed capacity: a queue grows without bound as its load nears 1
_STEP_UP, _STEP_DOWN = 1.2, 0.6
_MAX_TRIALS = 10


class Verdict(Protocol):
    @property
    def valid(self) -> bool: ...


def highest_valid_rate[Trial: Verdict](
    trial: Callable[[float], Trial], capacity: float, resolution: float, affordable: Callable[[float], bool]
) -> tuple[float, Trial]:
    """The highest rate that passed and its trial; if none did, the lowest one tried.

    It steps out from a probed `capacity` until it has a pass and a failure, then bisects to `resolution`.
    It stops short of a rate that is not `affordable`: the lower the rate, the longer a trial takes.
    """
    passed: tuple[float, Trial] | None = None
    failed: tuple[float, Trial] | None = None
    rate = _FIRST_LOAD * capacity
    for _ in range(_MAX_TRIALS):
        latest = rate, trial(rate)
        if latest[1].valid:
            passed = latest
        else:
            failed = latest
        if not (passed and failed):
            rate *= _STEP_UP if passed else _STEP_DOWN
        elif failed[0] - passed[0] > resolution * failed[0]:
            rate = (passed[0] + failed[0]) / 2
        else:
            break
        if not affordable(rate):
            break
    return passed or latest
