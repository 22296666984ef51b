from types import SimpleNamespace

import pytest

from ssd.benchmark.rates import highest_valid_rate


@pytest.mark.parametrize("probed", [50, 90, 100, 130, 300])
@pytest.mark.parametrize("resolution", [0.1, 0.02])
def test_finds_the_limit_from_a_wrong_probe(probed, resolution):
    rate, trial = highest_valid_rate(
        lambda rate: SimpleNamespace(valid=rate <= 100, rate=rate), probed, resolution, bool
    )
    assert trial.valid and trial.rate == rate
    assert 100 * (1 - resolution) <= rate <= 100


def test_gives_the_last_affordable_trial_when_none_passes():
    rate, trial = highest_valid_rate(
        lambda rate: SimpleNamespace(valid=False, rate=rate), 100, 0.1, lambda rate: rate > 15
    )
    assert not trial.valid and 15 < trial.rate == rate < 25
