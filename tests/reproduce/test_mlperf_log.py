"""MLPerf's real compliance checker reads the logs of real short runs, and of made-up closed ones."""

import json
import time

import pytest

from ssd.config.compose import compose
from ssd.data.synthetic import write_scenes
from ssd.errors import SsdError
from ssd.reproduce.mlperf_log import read_events
from ssd.reproduce.results import RETINANET, SSD
from ssd.reproduce.verdict import is_compliant
from ssd.stages import train
from tests.models.references.cases import SMALL_RETINANET
from tests.reproduce.made_up_runs import closed_log, play, write_run


def last_events(path):
    return {event["key"]: event for event in read_events(path)}


def short_run(folder, *overrides):
    write_scenes(folder / "data", {"train": 2, "val": 1}, size=(96, 96), seed=0)
    common = [
        "stages=[train]",
        "model.pretrained=false",
        "train.batch_size=2",
        "train.micro_batch_size=1",
        "train.epochs=1",
    ]
    places = [f"data.root={folder / 'data'}", f"output_dir={folder / 'run'}"]
    return train.run(compose("train", [*overrides, *common, *places]))


@pytest.mark.parametrize(
    ("overrides", "benchmark", "other", "status"),
    [
        (("+experiment=mlperf_ssd300", "model.options.backbone=resnet18"), SSD, None, "aborted"),
        (("+experiment=mlperf_retinanet", *SMALL_RETINANET, "train.target_ap=0"), RETINANET, SSD, "success"),
    ],
)
def test_a_real_short_run_is_an_open_one_that_the_checker_accepts(tmp_path, overrides, benchmark, other, status):
    before = time.time()
    run = short_run(tmp_path, *overrides)
    events = last_events(run / "mlperf.log")
    assert is_compliant(run / "mlperf.log", benchmark)
    assert not (other and is_compliant(run / "mlperf.log", other))
    assert events["submission_division"]["value"] == "open"
    assert "train has 2 images" in events["closed_division_departures"]["value"][0]
    assert events["run_stop"]["metadata"]["status"] == status
    counts = ("train_samples", "eval_samples", "global_batch_size", "gradient_accumulation_steps")
    assert [events[key]["value"] for key in counts] == [2, 1, 2, 2]
    line = json.loads((run / "history.jsonl").read_text())
    assert (events["eval_accuracy"]["value"], events["eval_accuracy"]["metadata"]["epoch_num"]) == (line["AP"], 1)
    # The log's clock is the history's, which starts before the data is read.
    assert (
        before <= events["run_start"]["time_ms"] / 1000 <= events["run_stop"]["time_ms"] / 1000 - line["seconds"] + 0.01
    )


def test_the_inference_model_is_not_trained(tmp_path):
    with pytest.raises(SsdError, match="inference only"):
        short_run(tmp_path, "model=mlperf_ssd1200", "model.input_size=[392,392]", "model.options.backbone=resnet18")


@pytest.mark.parametrize(
    ("name", "benchmark", "epochs", "target", "expected"),
    [
        (
            "mlperf_ssd300",
            SSD,
            50,
            0.23,
            {"opt_base_learning_rate": 0.08, "model_bn_span": 32, "gradient_accumulation_steps": 4, "max_samples": 1},
        ),
        (
            "mlperf_retinanet",
            RETINANET,
            4,
            0.34,
            {"opt_base_learning_rate": 1e-4, "opt_learning_rate_warmup_epochs": 1, "global_batch_size": 256},
        ),
    ],
)
def test_the_closed_divisions_keys(tmp_path, name, benchmark, epochs, target, expected):
    log = write_run(tmp_path / "mlperf.log", name, epochs, target)
    events = last_events(log)
    assert events["submission_division"]["value"] == "closed"
    assert {key: events[key]["value"] for key in expected} == pytest.approx(expected)
    assert is_compliant(log, benchmark)
    assert not is_compliant(write_run(log, name, epochs, target - 0.001), benchmark)


@pytest.mark.parametrize("epochs_saved", [2, 2.5])
def test_a_resumed_log_has_each_event_once_and_the_first_start(tmp_path, epochs_saved):
    path = tmp_path / "mlperf.log"
    first = closed_log(path, "mlperf_retinanet")
    first.started(0, [])
    history = play(first, range(1, 4), 0.2)
    first.close()
    assert last_events(path)["run_stop"]["metadata"]["status"] == "aborted"
    start = last_events(path)["run_start"]["time_ms"]
    with path.open("a") as file:
        file.write(':::MLLOG {"cut sh')

    second = closed_log(path, "mlperf_retinanet")
    second.started(int(epochs_saved * second.submission.schedule.steps_per_epoch), history[:2])
    if epochs_saved == 2:
        second.epoch_started(3)
    second.epoch_finished(3)
    second.evaluation_started(3)
    second.evaluated([{"epoch": 3, "AP": 0.35}])
    second.finished(True)
    second.close()
    events = read_events(path)
    for key in ("epoch_start", "epoch_stop", "eval_start", "eval_accuracy", "eval_stop"):
        assert [event["metadata"]["epoch_num"] for event in events if event["key"] == key] == [1, 2, 3]
    assert [event["time_ms"] for event in events if event["key"] == "run_start"] == [start]
    assert events[-1]["metadata"]["status"] == "success"
    assert is_compliant(path, RETINANET)


def test_a_run_whose_log_was_lost_is_not_closed(tmp_path):
    closed_log(tmp_path / "mlperf.log", "mlperf_retinanet").started(100, [])
    assert last_events(tmp_path / "mlperf.log")["submission_division"]["value"] == "open"
