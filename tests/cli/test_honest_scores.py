"""A model remembers its data, and a run's files agree with each other."""

import json
import shutil

import cv2
import numpy as np
import PIL.Image
import pytest

import ssd
from ssd import api
from ssd.cli.main import main
from ssd.errors import SsdError
from ssd.stages import benchmark
from tests.data.folders import coco_document, ultralytics, write, write_json
from tests.runs import TINY_CHECKPOINT

FINE_TUNE = ["train.epochs=1", "model.input_size=[96,128]", "benchmark.quick_seconds=0.1", "export.int8=false"]


def read(path):
    return json.loads(path.read_text())


def as_flat_yolo(scenes, split, folder):
    [labels] = [file for file in scenes.rglob("*.json") if split in str(file.relative_to(scenes))]
    document = read(labels)
    ids = [category["id"] for category in document["categories"]]
    write(folder / "classes.txt", "\n".join(category["name"] for category in document["categories"]))
    for image in document["images"]:
        boxes = [
            (box["category_id"], *box["bbox"]) for box in document["annotations"] if box["image_id"] == image["id"]
        ]
        rows = (
            f"{ids.index(key)} {(x + w / 2) / 160} {(y + h / 2) / 120} {w / 160} {h / 120}" for key, x, y, w, h in boxes
        )
        target = write(folder / image["file_name"].replace(".jpg", ".txt"), "\n".join(rows)).with_suffix(".jpg")
        shutil.copy(scenes / split / image["file_name"], target)
    return folder


@pytest.fixture(scope="module")
def data(scenes, tmp_path_factory):
    return as_flat_yolo(scenes, "train", tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    """In bf16, where the threshold found between epochs is not the one that float32 gives."""
    words = [*FINE_TUNE, "precision=bf16", "data.split_seed=3", "data.val_fraction=0.3"]
    return api.train(data, *words, weights=TINY_CHECKPOINT, output_dir=tmp_path_factory.mktemp("run"))


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run, tmp_path / "copy")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["checkpoints/best.pt", "export/model.xml"])
def test_any_seed_scores_the_runs_own_split(run, data, name, tmp_path):
    moved = shutil.copytree(run, tmp_path / "moved")
    (moved / "split.json").unlink()
    metrics, expected = api.evaluate(moved / name, data, "data.split_seed=8"), read(run / "metrics.json")
    assert (metrics.images, metrics.trained_on) == (expected["images"], 0)
    assert metrics.coco["AP"] == pytest.approx(expected["coco"]["AP"], abs=1e-3)


def test_its_split_is_found_again_in_renamed_and_converted_files(run, data, tmp_path):
    names = {}
    for number, path in enumerate(sorted(data.glob("*.jpg"))):
        names[f"{99 - number}"] = path.name
        write(tmp_path / f"new/{99 - number}.txt", path.with_suffix(".txt").read_text())
        PIL.Image.open(path).save(tmp_path / f"new/{99 - number}.png")
    shutil.copy(data / "classes.txt", tmp_path / "new")
    api.evaluate(run / "export/model.xml", tmp_path / "new", output_dir="out")
    assert {names[found["image_id"]] for found in read(tmp_path / "out/detections.json")} == set(
        read(run / "split.json")["val"]
    )


def test_every_command_states_an_overlap_beside_its_score(run, data, capsys):
    trained = len(read(run / "split.json")["train"])
    common = [f"weights={run / 'checkpoints/best.pt'}", f"data.root={data}", "data.split=all"]
    for words in (
        ["evaluate"],
        ["export", "export.targets=[onnx]"],
        ["benchmark", "scenarios=[offline]", "modes=[accuracy]"],
        ["tune", "runtimes=[torch]", "minutes=0.001", "trial_seconds=0.05"],
    ):
        assert main([*words, *common]) == 0
        assert f"trained on {trained} of these 24 images" in capsys.readouterr().out, words


def test_a_folder_that_the_model_never_saw_is_scored_whole(run, scenes, tmp_path):
    metrics = api.evaluate(run / "export/model.xml", as_flat_yolo(scenes, "val", tmp_path / "june"))
    assert (metrics.images, metrics.trained_on) == (8, 0)


def test_a_model_of_real_data_is_not_scored_on_generated_scenes(run):
    with pytest.raises(SsdError, match=r"give data\.root"):
        api.evaluate(run / "export/model.xml")


def test_an_export_holds_no_file_name(run, data, tmp_path):
    api.export(run / "checkpoints/best.pt", data, "export.targets=[onnx,torch]", output_dir="more")
    for file in [*run.glob("export/model*"), *tmp_path.glob("more/model*")]:
        content = file.read_bytes()
        assert not any(text.encode() in content for text in ("train_0", str(data), str(ssd.__path__[0]))), file


def test_the_threshold_and_the_latency_each_have_one_value(run, data, capsys):
    threshold = read(run / "metrics.json")["analysis"]["threshold"]
    assert ssd.load(run / "export/model.xml").min_score == ssd.load(run / "checkpoints/best.pt").min_score == threshold
    assert f"{threshold:.3f}" in (run / "report.html").read_text()
    words = ["scenarios=[single_stream]", "modes=[performance]", "quick_seconds=0.1", "output_dir=timed"]
    assert main(["benchmark", f"weights={run / 'export/model.xml'}", f"data.root={data}", *words]) == 0
    with open("timed/benchmark.json") as file:  # noqa: PTH123
        assert f"p90 ms {json.load(file)['rows'][0]['p90_ms']:.2f}" in capsys.readouterr().out


def test_the_runs_table_times_each_file_as_ssd_load_runs_it(run):
    for row in read(run / "benchmark/benchmark.json")["rows"]:
        assert row["precision"] == ssd.load(row["file"]).runtime.precision


def test_a_changed_setting_of_a_finished_stage_makes_it_again_with_the_report(copy):
    before = (copy / "export/export.json").stat().st_mtime_ns
    api.train(None, "evaluation.max_detections=7", "stages=[train]", resume=copy)
    assert read(copy / "metrics.json")["max_detections"] == 7
    assert "up to 7 detections" in (copy / "report.html").read_text()
    api.train(None, "benchmark.scenarios=[offline]", resume=copy)
    assert {name for row in read(copy / "benchmark/benchmark.json")["rows"] for name in row["scenarios"]} == {"offline"}
    assert (copy / "export/export.json").stat().st_mtime_ns == before


def test_a_report_from_an_interrupted_benchmark_is_never_taken_for_the_last(copy, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(benchmark, "benchmark_stage", interrupted)
        api.train(None, "benchmark.scenarios=[offline]", resume=copy)
    assert 'id="speed"' not in (copy / "report.html").read_text()
    api.train(None, "stages=[benchmark]", resume=copy)  # as if it were then killed
    assert not (copy / "report.html").exists()
    api.train(resume=copy)
    assert 'id="speed"' in (copy / "report.html").read_text()


def test_chosen_classes_and_the_scale_of_deep_pixels_travel_with_the_model(data, tmp_path):
    deep = shutil.copytree(data, tmp_path / "deep")
    for number, path in enumerate(sorted(deep.glob("*.jpg"))):
        cv2.imwrite(str(path.with_suffix(".png")), cv2.imread(str(path)).astype(np.uint16) * (16 if number else 3))
        path.unlink()
    first, second, *_ = (deep / "classes.txt").read_text().split()
    words = [*FINE_TUNE, "stages=[train,evaluate]", f"data.classes={{{first}:both,{second}:both}}"]
    run = api.train(deep, *words, weights=TINY_CHECKPOINT, output_dir="run")
    assert api.evaluate(run / "checkpoints/best.pt", deep).coco == read(run / "metrics.json")["coco"]
    dark = ssd.load(run / "checkpoints/best.pt").predict(min(deep.glob("*.png"))).image
    assert 30 < dark.max() <= 48


@pytest.mark.parametrize("form", ["list", "data set"])
def test_another_tools_detections_are_scored_whatever_their_ids(form, tmp_path):
    labels = {"0003": [("cat", 16, 8, 48, 24)] * 2, "0004": [("dog", 8, 4, 24, 12)]}
    document = coco_document(labels, {"dog": 5, "cat": 6})
    for box in document["annotations"]:
        box["score"] = 0.9
    del document["annotations"][0]
    as_ultralytics = [
        {"image_id": 3, "category_id": 0, "bbox": [16, 8, 32, 16], "score": 0.9},
        {"image_id": 4, "category_id": 1, "bbox": [8, 4, 16, 8], "score": 0.9},
    ]
    found = write_json(tmp_path / "found.json", as_ultralytics if form == "list" else document)
    assert api.evaluate(None, ultralytics(tmp_path / "data", val=labels), detections=found).coco["AP"] == pytest.approx(
        1
    )


def test_a_folder_with_a_few_of_the_models_images_is_scored_whole(run, data, scenes, tmp_path):
    new = as_flat_yolo(scenes, "val", tmp_path / "new")
    for names in read(run / "split.json").values():
        for suffix in (".jpg", ".txt") if isinstance(names, list) else ():
            shutil.copy((data / names[0]).with_suffix(suffix), new / f"copy-{names[0][:-4]}{suffix}")
    metrics = api.evaluate(run / "checkpoints/best.pt", new, output_dir=tmp_path / "out")
    assert (metrics.images, metrics.trained_on) == (len(list(new.glob("*.jpg"))), 1)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("classes.txt", "x\ny\nz\nw\nv\nu", "no box of a class that the model knows"),
        (None, "0 .5 .5 .2 .2", "cannot be read"),
    ],
)
def test_data_that_would_give_a_false_score_is_refused(file, text, message, scenes, tmp_path):
    folder = as_flat_yolo(scenes, "val", tmp_path / "val")
    target = folder / file if file else max(folder.glob("*.jpg")).with_suffix(".txt")
    target.write_text(text, encoding="utf-8" if file else "utf-16")
    with pytest.raises(SsdError, match=message):
        api.evaluate(TINY_CHECKPOINT, folder, output_dir=tmp_path / "out")
