"""What MLPerf's rules and audits ask of a run, held to LoadGen's own logs."""

import json

import pytest

from ssd import api
from ssd.benchmark import energy
from ssd.benchmark.loadgen import read_detail_log
from ssd.benchmark.scenarios import detect_through_loadgen, measure
from ssd.benchmark.workload import Workload
from ssd.cli.main import main
from ssd.config.benchmark import Seeds
from ssd.errors import SsdError
from tests.benchmark.fake import FakeRuntime, settings

LOG_EVERY_ANSWER = "*.*.mode = 2\n*.*.accuracy_log_sampling_target = 1000000\n"


@pytest.fixture
def workload(split):
    loaded = Workload(FakeRuntime(0.001, batch_size=2), split)
    loaded.warm_up()
    return loaded


def answers(folder):
    return [(each["qsl_idx"], each["data"]) for each in json.loads((folder / "mlperf_log_accuracy.json").read_text())]


@pytest.mark.parametrize("scenario", ["single_stream", "server", "offline"])
def test_performance_mode_gives_the_answers_of_accuracy_mode(scenario, workload, tmp_path):
    (tmp_path / "audit.config").write_text(LOG_EVERY_ANSWER)
    detect_through_loadgen(workload, scenario, tmp_path / "accuracy", Seeds())
    measure(workload, scenario, settings(server_qps=600.0), tmp_path / "timed", tmp_path / "audit.config")
    assert len({data for _, data in answers(tmp_path / "accuracy")}) == len(workload.split)
    assert set(answers(tmp_path / "timed")) == set(answers(tmp_path / "accuracy"))


def test_an_audit_config_in_the_working_folder_is_followed_and_reported(scenes, tiny_checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "audit.config").write_text(LOG_EVERY_ANSWER)
    results = api.benchmark(tiny_checkpoint, scenes, scenarios=["offline"], quick_seconds=0.1, output_dir="audited")
    assert results.audit_config == LOG_EVERY_ANSWER and any("audit.config" in note for note in results.notes)
    assert answers(tmp_path / "audited/offline") and results.rows[0].AP > 0
    assert main(["compare", "audited", "baseline=audited"]) == 1


def test_seeds_and_fixed_rates_reach_loadgen(workload, tmp_path):
    measure(workload, "offline", settings(), tmp_path / "default")
    assert read_detail_log(tmp_path / "default")["effective_schedule_rng_seed"] == 16159082839903944936
    result = measure(workload, "server", settings(server_qps=700.0, seeds=Seeds(1, 2, 3)), tmp_path / "given")
    log = read_detail_log(tmp_path / "given")
    assert [log[f"effective_{name}_rng_seed"] for name in ("qsl", "sample_index", "schedule")] == [1, 2, 3]
    assert log["effective_target_qps"] == 700 and len(result.attempts) == 1


def test_a_user_conf_wins_for_its_model_and_scenario(workload, tmp_path):
    lines = [
        "*.*.min_duration = 150",
        "ssd.Offline.target_qps = 9000",
        "bert.Offline.target_qps = 1",
        "*.Server.target_qps = 2",
    ]
    (tmp_path / "user.conf").write_text("\r\n".join(["# from Windows", *lines]))
    for folder in ("first", "again"):  # LoadGen calls it an error to read one twice in the usual way
        measure(workload, "offline", settings(user_conf=tmp_path / "user.conf", offline_qps=5.0), tmp_path / folder)
    log = read_detail_log(tmp_path / "again")
    assert (log["effective_min_duration_ms"], log["effective_target_qps"]) == (150, 9000)
    assert not [key for key in log if key.startswith("error")]


@pytest.mark.parametrize(
    ("text", "message"),
    [("target_qps: 5", "LoadGen cannot read"), ("*.*.performance_sample_count_override = 64", "more samples than")],
)
def test_a_bad_user_conf_is_refused(text, message, workload, tmp_path):
    (tmp_path / "user.conf").write_text(text)
    with pytest.raises(SsdError, match=message):
        measure(workload, "offline", settings(user_conf=tmp_path / "user.conf"), tmp_path / "out")


def test_energy_comes_from_the_packages_counters_across_a_wrap(workload, tmp_path, monkeypatch):
    for zone, name in {"intel-rapl:0": "package-0", "intel-rapl:0:0": "core"}.items():
        (tmp_path / zone).mkdir()
        for file, text in {"name": name, "energy_uj": "0", "max_energy_range_uj": "100000000"}.items():
            (tmp_path / zone / file).write_text(f"{text}\n")
    monkeypatch.setattr(energy, "POWERCAP", tmp_path)
    calls = []

    def use_a_joule():
        calls.append(None)
        for counter in tmp_path.glob("*/energy_uj"):
            counter.with_name("next").write_text(str((90 + len(calls)) % 100 * 10**6))
            counter.with_name("next").replace(counter)

    use_a_joule()
    workload.runtime.on_call, workload.runtime.delay = use_a_joule, 0.01
    result = measure(workload, "single_stream", settings(), tmp_path / "out")
    assert 0.4 < result.joules_per_image["cpu"] <= 1 and len(calls) > 64


def test_with_no_counter_the_result_says_so(scenes, tiny_checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(energy, "POWERCAP", tmp_path)
    monkeypatch.setattr(energy, "_nvml_counters", list)
    results = api.benchmark(
        tiny_checkpoint, scenes, scenarios=["offline"], quick_seconds=0.1, output_dir=tmp_path / "out"
    )
    assert "No energy figure: neither RAPL nor NVML can be read." in results.notes


@pytest.mark.parametrize("runtime", ["torch", "openvino", "onnxruntime"])
def test_each_layer_has_its_time_precision_and_kernel(runtime, scenes, tiny_checkpoint, tmp_path, capsys):
    short = ["scenarios=[single_stream]", "modes=[performance]", "quick_seconds=0.1", "precision=fp32"]
    given = [f"weights={tiny_checkpoint}", f"data.root={scenes}", f"runtime={runtime}", f"output_dir={tmp_path}"]
    assert main(["benchmark", *given, *short, "profile_layers=true"]) == 0
    layers = json.loads((tmp_path / "benchmark.json").read_text())["rows"][0]["layers"]
    convolutions = [layer for layer in layers if layer["kind"] in ("Conv2d", "Convolution", "Conv", "FusedConv")]
    assert len(convolutions) > 10 and sum(layer["ms"] for layer in convolutions) > 0
    assert all(layer["precision"] == "fp32" and layer["kernel"] for layer in convolutions)
    assert len((tmp_path / "layers.csv").read_text().splitlines()) == len(layers) + 1
    assert convolutions[0]["kernel"] in (tmp_path / "report.html").read_text("utf-8")
    assert "kernel" in capsys.readouterr().out
