"""The search, on a made-up machine whose speeds are known exactly."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest

from ssd.benchmark import tuning
from ssd.benchmark.probe import Probe
from ssd.config.runtime import RuntimeSettings
from ssd.config.tune import TuneSettings
from ssd.errors import SsdError
from tests.benchmark.fake import FakeRuntime

SPEED = {"fp32": 1, "bf16": 2, "int8": 4}
AP = {"fp32": 0.5, "bf16": 0.499, "int8": 0.48}


def open_fake(_, throughput, precision, threads, streams, batch_size, **__):
    if precision == "fp16":
        raise SsdError("no such precision")
    runtime = FakeRuntime(streams=streams or 1, batch_size=batch_size or 1)
    runtime.precision, runtime.threads = precision, threads
    return runtime


def timing(workload, _):
    """Streams and batches each add to throughput, and more to latency."""
    runtime = workload.runtime
    in_flight = runtime.streams * runtime.batch_size
    rate = 25 * runtime.threads * SPEED[runtime.precision] * in_flight**0.1
    return Probe(rate, np.full(1, in_flight / rate))


@pytest.fixture
def search(split, monkeypatch):
    monkeypatch.setattr(tuning, "open_runtime", open_fake)
    monkeypatch.setattr(tuning, "probe_saturated", timing)
    monkeypatch.setattr(tuning, "detect_split", lambda runtime, _: runtime.precision)
    monkeypatch.setattr(tuning, "average_precision", lambda _, precision: AP[precision])

    def run(goal="throughput", ratio=0.99, bound=None, minutes=1e6):
        settings = TuneSettings(goal, ratio, bound, minutes, 1, 10, ("openvino",), "auto", 4)
        tuner = tuning.Tuner(split.subset([0]), settings, AP["fp32"])
        variants = [(Path, RuntimeSettings(precision=name, threads=4)) for name in (*SPEED, "fp16")]
        best = tuner.search(variants)
        return best and (best.precision, best.settings.streams, best.settings.batch_size), tuner

    return run


@pytest.mark.parametrize(
    ("wishes", "best"),
    [
        ({}, ("bf16", 4, 16)),
        ({"ratio": 0.9}, ("int8", 4, 16)),
        ({"ratio": 1}, ("fp32", 4, 16)),
        ({"bound": 10}, ("bf16", 2, 1)),
        ({"goal": "latency"}, ("bf16", 1, 1)),
        ({"bound": 0.1}, None),
    ],
)
def test_finds_the_best_that_meets_the_floor_and_the_bound(search, wishes, best):
    found, tuner = search(**wishes)
    assert found == best
    assert tuner.skipped == ["auto fp16: no such precision"]


def test_stops_when_time_is_up(search):
    found, tuner = search(minutes=1e-12)
    assert (found, len(tuner.trials), len(tuner.skipped)) == (("fp32", 1, 1), 1, 3)


@pytest.mark.parametrize("error", [SsdError("too large"), MemoryError(), RuntimeError("out of\nmemory")])
@pytest.mark.parametrize("successes", [0, 1])  # in the search, or only among the finalists
def test_a_failed_trial_is_noted_and_never_chosen(search, monkeypatch, error, successes):
    calls = itertools.count()

    def failing(workload, seconds):
        runtime = workload.runtime
        shape = runtime.precision, runtime.streams, runtime.batch_size
        if shape == ("bf16", 4, 16) and next(calls) >= successes:
            raise error
        return timing(workload, seconds)

    monkeypatch.setattr(tuning, "probe_saturated", failing)
    found, tuner = search()
    assert found == ("bf16", 2, 16)
    assert re.fullmatch(r".*4 streams, batch 16: (too large|MemoryError|out of memory)", tuner.skipped[-1])
