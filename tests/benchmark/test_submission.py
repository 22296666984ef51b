"""These run MLCommons' own scripts, from the checkout of mlcommons/inference that MLCOMMONS_INFERENCE names."""

import json
import os

import pytest

from ssd.cli.main import main
from ssd.config.benchmark import Seeds
from ssd.config.compose import compose
from ssd.core.class_lists import coco_classes
from ssd.data.layouts.coco_file import read_coco
from ssd.data.synthetic import write_scenes
from ssd.runtimes import open_runtime
from ssd.submission import division
from ssd.submission.checkout import Rules
from tests.runtimes.foreign import raw_yolo_rows, write_fixed

CHECKOUT = os.environ.get("MLCOMMONS_INFERENCE")
needs_checkout = pytest.mark.skipif(not CHECKOUT, reason="MLCOMMONS_INFERENCE names no checkout")


@pytest.fixture(scope="module")
def command(tmp_path_factory, tiny_checkpoint):
    data = tmp_path_factory.mktemp("data")
    write_scenes(data, {"train": 2, "val": 70}, size=(128, 96), seed=5)
    given = [f"weights={tiny_checkpoint}", f"data.root={data}", f"mlcommons={CHECKOUT}", "submitter=Example"]
    return ["submit", *given, "profile=quick", "quick_seconds=0.3", "scenarios=[offline]", "precision=fp32"]


@needs_checkout
def test_a_rehearsal_lacks_only_the_duration_and_is_taken_up_again(command, tmp_path, capsys):
    folder = tmp_path / "an entry; with $odd 'letters'"
    words = [*command, "tests=[]", f"output_dir={folder}", "system.cooling=air"]
    assert main(words) == 1
    result = json.loads((folder / "submission.json").read_text())
    faults = [line for line in result["checker_errors"] if not line.startswith(("NoResults", "SUMMARY", "Some "))]
    assert len(faults) == 1 and "duration" in faults[0]
    assert result["division"] == "open" and "cooling" not in result["not_stated"]
    ours = json.loads((folder / "runs/Offline/accuracy/row.json").read_text())["AP"]
    assert result["results"][0]["AP"] == pytest.approx(ours, abs=1e-5) and ours > 0.1
    [log] = (folder / "submission").rglob("mlperf_log_accuracy.json")
    assert log.stat().st_size < 10_240 < (folder / "runs/Offline/accuracy" / log.name).stat().st_size

    before = (folder / "runs/Offline/performance/mlperf_log_detail.txt").read_bytes()
    assert main([*words, "scenarios=[single_stream,offline]"]) == 1
    assert (folder / "runs/Offline/performance/mlperf_log_detail.txt").read_bytes() == before
    assert len(json.loads((folder / "submission.json").read_text())["results"]) == 2
    capsys.readouterr()
    assert main([*words, "batch_size=2"]) == 1
    assert "were made with other batch_size" in capsys.readouterr().err


@needs_checkout
def test_test01_finds_the_same_answers_in_both_modes(command, tmp_path):
    """Its other half compares speeds, which a short run on a busy machine may fail."""
    main([*command, "tests=[TEST01]", f"output_dir={tmp_path}"])
    [verdict] = [*tmp_path.rglob("verification.txt")] or (tmp_path / "submission").rglob("verify_accuracy.txt")
    assert "num_perf_log_data_mismatch = 0\nnum_missing_qsl_idxs = 0\nTEST PASS" in verdict.read_text()


@needs_checkout
def test_the_closed_division_is_refused_before_any_run(command, tmp_path, capsys):
    assert main([*command, "division=closed", f"output_dir={tmp_path / 'out'}"]) == 1
    assert "the model is not Ultralytics' YOLO11-L" in capsys.readouterr().err and not (tmp_path / "out").exists()


@pytest.mark.parametrize("flaw", [None, "model", "licence", "count", "scenarios"])
def test_only_the_official_model_and_data_are_closed(flaw, tmp_path):
    rules = Rules(Seeds(), 3, 1, 0.5, ("SingleStream", "MultiStream", "Offline"), ("TEST01",), ())
    image = {"width": 9, "height": 9, "license": 2 if flaw == "licence" else 4}
    document = {
        "licenses": [{"id": 2, "url": "/licenses/by-nc/2.0/"}, {"id": 4, "url": "/licenses/by/2.0/"}],
        "images": [image | {"id": n, "file_name": f"{n}.jpg", "coco_url": f"/val2017/{n}.jpg"} for n in range(3)],
        "categories": [{"id": number, "name": name} for number, name in enumerate(coco_classes())],
        "annotations": [{"id": 1, "image_id": 0, "category_id": 0, "bbox": [1, 1, 2, 2]}],
    }
    (tmp_path / "instances.json").write_text(json.dumps(document))
    split = read_coco(tmp_path / "instances.json")
    stated = {
        "names": str(dict(enumerate(coco_classes()))),
        "description": f"Ultralytics YOLO11{'n' if flaw == 'model' else 'l'} model trained on coco.yaml",
    }
    path = write_fixed(tmp_path / "yolo.onnx", {"output0": raw_yolo_rows(0, 80)}, (1, 3, 640, 640), stated)
    scenarios = ["scenarios=[offline]"] * (flaw == "scenarios")
    config = compose("submit", ["weights=a", "mlcommons=b", "submitter=c", *scenarios])
    split = split.subset([0, 1]) if flaw == "count" else split
    assert len(division.obstacles(config, rules, open_runtime(path), split)) == bool(flaw)


@pytest.mark.parametrize(
    ("words", "message"),
    [(["submitter=a"], "is not a recent checkout of mlcommons/inference"), (["submitter='a;b'"], "submitter: ")],
)
def test_bad_input_gets_one_line(words, message, tiny_checkpoint, tmp_path, capsys):
    assert main(["submit", f"weights={tiny_checkpoint}", f"mlcommons={tmp_path}", *words]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
