"""Real LoadGen on a fake runtime."""

import _thread
import json
import threading
from dataclasses import replace

import numpy as np
import pytest

from ssd.benchmark import scenarios
from ssd.benchmark.loadgen import read_detail_log, run_loadgen
from ssd.benchmark.probe import Probe
from ssd.benchmark.scenarios import Profile, detect_through_loadgen, measure
from ssd.benchmark.workload import Workload
from ssd.config.benchmark import Seeds
from ssd.errors import SsdError
from ssd.runtimes.scoring import detect_split
from tests.benchmark.fake import FakeRuntime, settings, small_split

SCENARIOS = ["single_stream", "multi_stream", "server", "offline"]


def loaded(runtime, split, scope="mlperf"):
    workload = Workload(runtime, split, scope)
    workload.load()
    return workload


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_valid_with_no_rate_given_and_never_faster_than_the_device(split, tmp_path, scenario):
    delay, streams = 0.001, 4
    result = measure(loaded(FakeRuntime(delay, streams), split), scenario, settings(), tmp_path)
    assert result.valid
    assert "Result is : VALID" in (tmp_path / "mlperf_log_summary.txt").read_text()
    if scenario.endswith("stream"):
        rounds, queries = (1, 64) if scenario == "single_stream" else (8 / streams, 662 * 8)
        assert 1000 * delay * rounds <= result.p50_ms <= result.p90_ms <= result.p99_ms
        assert result.value >= result.p90_ms and result.samples >= queries
    else:
        assert 0 < result.value <= 1.01 * streams / delay


@pytest.mark.parametrize("scenario", ["server", "offline"])
def test_every_stream_works_at_once(split, tmp_path, scenario):
    runtime = FakeRuntime(streams=3)
    runtime.on_call = threading.Barrier(3, timeout=60).wait  # it breaks unless three batches are in flight
    fields = {"min_query_count": 3, "max_query_count": 3, "min_duration_ms": 0, "server_target_qps": 100}
    assert run_loadgen(loaded(runtime, split), scenario, tmp_path, **fields).samples == 3


def test_offline_fills_its_batches(split, tmp_path):
    runtime = FakeRuntime(batch_size=4)
    run_loadgen(loaded(runtime, split), "offline", tmp_path, min_query_count=18, min_duration_ms=0)
    assert sorted(shape[0] for shape in runtime.shapes) == [2, 4, 4, 4, 4]


def test_offline_runs_again_when_its_probe_was_too_slow(split, tmp_path, monkeypatch):
    monkeypatch.setattr(scenarios, "probe_saturated", lambda *_: Probe(0.001, np.ones(1)))
    monkeypatch.setattr(Profile, "of", lambda _: Profile(2, 1, 0, 2, 0.1, 0))
    result = measure(loaded(FakeRuntime(0.1), split), "offline", settings(), tmp_path)
    assert [attempt.valid for attempt in result.attempts] == [False] * (len(result.attempts) - 1) + [True]
    assert len(result.attempts) > 1 and read_detail_log(tmp_path)["result_validity"] == "VALID"


def test_a_model_slower_than_the_bound_is_invalid_in_loadgens_words(split, tmp_path):
    result = measure(loaded(FakeRuntime(0.005), split), "server", settings(latency_bound_ms=2), tmp_path)
    assert not result.valid and len(result.attempts) == 1
    assert "Reduce target QPS" in result.reason and "bound of 2 ms" in result.reason
    assert "Result is : INVALID" in (tmp_path / "mlperf_log_summary.txt").read_text()


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_official_profile_asks_for_the_rules_duration_and_counts(split, tmp_path, monkeypatch, scenario):
    asked = []

    def shortened(workload, name, folder, **fields):
        asked.append(fields)
        run = run_loadgen(workload, name, folder, **fields | {"min_duration_ms": 0, "min_query_count": 8})
        return replace(run, log=run.log | {"result_validity": "VALID"})

    monkeypatch.setattr(scenarios, "run_loadgen", shortened)
    for name in ("probe", "probe_saturated"):
        monkeypatch.setattr(scenarios, name, lambda *_, **__: Probe(1000, np.full(1, 0.001)))
    measure(loaded(FakeRuntime(), split), scenario, settings(profile="official"), tmp_path)
    counts = {"single_stream": 64, "multi_stream": 662, "server": 459, "offline": 24_576}
    assert (asked[-1]["min_duration_ms"], asked[-1]["min_query_count"]) == (600_000, counts[scenario])


@pytest.mark.parametrize("scope", ["mlperf", "end_to_end"])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_accuracy_log_holds_what_evaluation_scores(split, tmp_path, scenario, scope):
    workload = loaded(FakeRuntime(streams=2, batch_size=3), split, scope)
    workload.capacity = 8  # so that LoadGen loads the split in two parts
    logged = detect_through_loadgen(workload, scenario, tmp_path, Seeds())
    for ours, theirs in zip(logged, detect_split(workload.runtime, split), strict=True):
        np.testing.assert_allclose(ours.boxes, theirs.boxes, atol=1e-4)
        assert (ours.scores, ours.labels) == (theirs.scores, theirs.labels)


def test_the_accuracy_log_has_mlperfs_format(split, tmp_path):
    ids = tuple(90 - 13 * label for label in range(len(split.classes)))
    workload = loaded(FakeRuntime(), replace(split, category_ids=ids))
    scores = [found.scores[0] for found in detect_split(workload.runtime, split)]
    assert detect_through_loadgen(workload, "offline", tmp_path, Seeds())[0].labels.tolist() == [1]
    for entry in json.loads((tmp_path / "mlperf_log_accuracy.json").read_text()):
        row = np.frombuffer(bytes.fromhex(entry["data"]), np.float32)
        index = entry["qsl_idx"]
        np.testing.assert_allclose(row, [index, 0.125, 0.25, 0.5, 0.75, scores[index], 77], rtol=1e-6)


def fail():
    raise SsdError("the device is gone")


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_failure_ends_an_hour_long_run_and_leaves_no_verdict(split, tmp_path, scenario):
    runtime = FakeRuntime()
    runtime.on_call = fail
    fields = {"single_stream_expected_latency_ns": 1e10, "multi_stream_expected_latency_ns": 1e10}
    fields |= {"min_duration_ms": 3_600_000, "server_target_qps": 10, "server_max_async_queries": 2}
    with pytest.raises(SsdError, match="the device is gone"):
        run_loadgen(loaded(runtime, split), scenario, tmp_path, **fields)
    assert not list(tmp_path.iterdir())


def test_ctrl_c_ends_a_run(split, tmp_path):
    runtime, once = FakeRuntime(1.0), iter([_thread.interrupt_main])
    runtime.on_call = lambda: next(once, lambda: None)()
    with pytest.raises(KeyboardInterrupt):
        run_loadgen(loaded(runtime, split), "offline", tmp_path, min_query_count=3600)
    assert len(runtime.shapes) < 3600


def test_an_unreadable_image_is_named(tmp_path):
    split = small_split(tmp_path / "data", 3)
    workload = Workload(FakeRuntime(), split)
    split.path(1).write_bytes(b"")
    with pytest.raises(SsdError, match=split.path(1).name):
        detect_through_loadgen(workload, "offline", tmp_path / "logs", Seeds())
