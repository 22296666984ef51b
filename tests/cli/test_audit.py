"""The label audit, and the next steps that a run ends with."""

import json
import shlex
import shutil
from dataclasses import replace

import msgspec
import numpy as np
import pytest
import yaml

from benchmarks.label_audit import plant, shares_found
from ssd.cli.main import main
from ssd.config.compose import compose
from ssd.core.detections import Detections
from ssd.data.checks.summary import check
from ssd.data.dataset import open_dataset
from ssd.data.synthetic import write_scenes
from ssd.evaluation.measure import measure
from ssd.evaluation.metrics import Source
from ssd.evaluation.suspects import find_suspects
from ssd.evaluation.table import DetectionTable
from ssd.report.advice import next_steps
from ssd.system.files import write_result
from tests.runs import configs_for


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    write_scenes(root, {"train": 12, "val": 150}, size=(160, 120), seed=2)
    return open_dataset(compose("check_data", [f"data.root={root}"]).data)


def detected(split, keep=None):
    """What a good model would give: each object, a pixel or so off, and some faint noise."""
    rng = np.random.default_rng(0)
    keep = np.ones(len(split.boxes), bool) if keep is None else keep
    found = []
    for rows in map(split.rows, range(len(split))):
        boxes, labels = split.boxes[rows][keep[rows]], split.labels[rows][keep[rows]]
        boxes = np.vstack([boxes + rng.normal(0, 0.4, boxes.shape), [[0, 0, 9, 9]]])
        found.append(Detections(boxes, np.append(rng.uniform(0.6, 1, len(labels)), 0.05), np.append(labels, 0)))
    return DetectionTable.stack(found)


def test_sound_labels_have_no_suspect_and_planted_mistakes_of_each_kind_come_first(dataset):
    split = dataset.split("val")
    assert find_suspects(split, detected(split), 0.5) == []
    assert min(shares_found(split, detected(split), 0.5, share=0.05, rounds=3).values()) > 0.9


def test_the_command_writes_its_list_and_page_and_changes_no_label(scenes, tiny_checkpoint, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data")
    [labels] = [file for file in data.rglob("*.json") if "val" in file.name or file.parent.name == "val"]
    document = json.loads(labels.read_text())
    document["annotations"] = document["annotations"][::2]
    document["categories"][0]["name"] = "<script>"
    labels.write_text(json.dumps(document))
    assert main(["audit", f"weights={tiny_checkpoint}", f"data.root={data}", f"output_dir={tmp_path / 'out'}"]) == 0
    suspects = json.loads((tmp_path / "out/suspects.json").read_text())["suspects"]
    assert [each["score"] for each in suspects] == sorted((each["score"] for each in suspects), reverse=True)
    assert any(each["kind"] == "missing" and each["model_box"] and each["file"].endswith(".jpg") for each in suspects)
    page = (tmp_path / "out/suspects.html").read_text()
    assert page.count("<img") == len(suspects) and "<script>" not in page
    assert json.loads(labels.read_text()) == document


def steps_for(dataset, folder, split=None, found=None, curve=(0.5, 0.6, 0.6, 0.6), input_size=(120, 160)):
    (folder / "config.yaml").write_text(yaml.safe_dump({"train": {"max_minutes": 5}}))
    lines = [
        {"epoch": 5 * n, "seconds": 1, "images_per_s": 1, "loss": 1, "AP": ap, "AP50": ap}
        for n, ap in enumerate(curve, 1)
    ]
    (folder / "history.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(lines))
    write_result(folder / "data_check.json", check(dataset, thorough=False))
    truth = dataset.split("val")
    metrics = measure(split or truth, found or detected(truth), Source("best.pt", "torch"), compose("train").evaluation)
    steps = next_steps(folder, metrics, split or truth, input_size, dataset.roots)
    for step in steps:
        _, command, *words = shlex.split(step.command)
        assert configs_for(command, words)
    return " | ".join(f"{step.reason} {step.command}" for step in steps)


def test_a_run_in_which_nothing_stands_out_gets_no_advice(dataset, tmp_path):
    assert steps_for(dataset, tmp_path) == ""


def test_rising_ap_gets_a_longer_run_without_the_limit_that_ended_it(dataset, tmp_path):
    assert steps_for(dataset, tmp_path, curve=(0.2, 0.3, 0.4, 0.5)).endswith("train.epochs=40 train.max_minutes=null")


def test_small_objects_that_are_missed_get_a_larger_input(dataset, tmp_path):
    split = dataset.split("val")
    half = detected(split, np.arange(len(split.boxes)) % 2 == 0)
    assert "model.input_size=[64,64]" in steps_for(dataset, tmp_path, found=half, input_size=(32, 32))
    assert steps_for(dataset, tmp_path, input_size=(32, 32)) == ""  # as small, but found


def test_confused_classes_a_rare_class_and_suspect_labels_are_each_named(dataset, tmp_path):
    split = dataset.split("val")
    first, second = split.classes[:2]
    confused = detected(replace(split, labels=np.where(split.labels == 0, 1, split.labels)))
    advice = steps_for(dataset, tmp_path, found=confused, curve=(0.2, 0.3, 0.4, 0.5))
    assert f"{first} objects were taken for {second}" in advice and f"{first} has " in advice
    assert advice.count(" | ") == 2  # the suspect labels would be a fourth
    corrupted, _ = plant(split, 0.15, np.random.default_rng(0))
    assert "the labels lack or name otherwise. Look at them. ssd audit" in steps_for(dataset, tmp_path, corrupted)
