"""The settings of LoadGen that the user fixes: seeds, rates, a user.conf and an audit.config."""

from pathlib import Path
from typing import Any

import mlperf_loadgen as lg
from msgspec import structs

from ssd.config.benchmark import BenchmarkSettings, Scenario, Seeds, official_name
from ssd.errors import SsdError

_UNSET = 7_654_321  # shows which fields a file leaves alone
_FILE_ALONE = 2  # the conf_type that reads no mlperf.conf first, and may be used more than once in a process
_OTHER_SCENARIOS = ("single_stream_", "multi_stream_", "server_", "offline_")


def working_audit_config() -> Path | None:
    """MLCommons' compliance tests are run by putting this file in the working folder."""
    path = Path("audit.config").absolute()
    return path if path.is_file() else None


def seed_fields(seeds: Seeds) -> dict[str, Any]:
    return {f"{name}_rng_seed": seed for name, seed in structs.asdict(seeds).items()}


def given_fields(settings: BenchmarkSettings, scenario: Scenario, images: int) -> dict[str, Any]:
    """Fields of LoadGen's `TestSettings`, for a split of so many images."""
    rates = {"server_target_qps": settings.server_qps, "offline_expected_qps": settings.offline_qps}
    fields = {name: rate for name, rate in rates.items() if rate}
    return fields | user_conf_fields(settings, scenario, images)


def user_conf_fields(settings: BenchmarkSettings, scenario: Scenario, images: int) -> dict[str, float]:
    """What `settings.user_conf` sets for this scenario, as LoadGen's own parser reads it."""
    path = settings.user_conf
    if path is None:
        return {}
    if not path.is_file():
        raise SsdError(f"user_conf: no such file: {path}")
    parsed = lg.TestSettings()
    numbers = [name for name in dir(parsed) if type(getattr(parsed, name)) in (int, float) and name[0] != "_"]
    for name in numbers:
        setattr(parsed, name, _UNSET)
    if parsed.FromConfig(str(path), settings.user_conf_model, official_name(scenario), _FILE_ALONE):
        raise SsdError(f"LoadGen cannot read {path}: each line must be like `*.Offline.target_qps = 100`")
    own = (name for name in numbers if name.startswith(scenario) or not name.startswith(_OTHER_SCENARIOS))
    fields = {name: getattr(parsed, name) for name in own if getattr(parsed, name) != _UNSET}
    if fields.get("performance_sample_count_override", 0) > images:
        raise SsdError(f"{path} has LoadGen hold more samples than the split's {images}")
    return fields
