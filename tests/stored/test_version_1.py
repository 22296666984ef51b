"""What version 0.1.0 wrote still opens, and the programs in its manual still run.

`v1/runs.zip` holds a finished run, one that a signal stopped, the detections of each of their model files on
`photo(50)`, and the manual's Python examples. Only paths and tracebacks in the files have been changed.
"""

import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch
from torchvision.transforms import v2

import ssd
from ssd import api
from ssd.report.page import write_report
from ssd.runtimes.openvino_core import core
from tests.runs import TINY_MODEL, history
from tests.stored.photos import photo, write_photos

WROTE_PT2 = torch.__version__.startswith("2.14")  # torch promises to load only its own version's programs
FILES = [
    "checkpoints/best.pt",
    "export/model.xml",
    "export/model_int8.xml",
    "export/model.onnx",
    *["export/model.pt2"] * WROTE_PT2,
]


@pytest.fixture
def stored(tmp_path):
    zipfile.ZipFile(Path(__file__).parent / "v1/runs.zip").extractall(tmp_path)
    write_photos(tmp_path / "photos")
    return tmp_path


@pytest.mark.parametrize("name", FILES)
def test_each_file_gives_the_same_detections(stored, name):
    expected = json.loads((stored / "detections.json").read_text())[Path(name).name]
    found = ssd.load(stored / "finished" / name).predict(photo(50)[0], min_score=0.05)
    pixels, score = (1.5, 0.05) if "int8" in name else (0.01, 1e-4)  # INT8 rounds by the CPU's own kernels
    assert found.labels.tolist() == expected["labels"] != []
    assert found.boxes == pytest.approx(np.array(expected["boxes"]), abs=pixels)
    assert found.scores == pytest.approx(expected["scores"], abs=score)


def test_an_unfinished_run_resumes_on_its_own_split_to_the_same_end(stored):
    before = json.loads((stored / "unfinished/split.json").read_text())
    run = api.train(stored / "photos", resume=stored / "unfinished")
    assert json.loads((run / "split.json").read_text()) == before
    ours, theirs = history(run), history(stored / "finished")
    assert [line["step"] for line in ours] == [line["step"] for line in theirs]
    assert ours[-1]["loss"] == pytest.approx(theirs[-1]["loss"], rel=0.05)
    assert json.loads((run / "metrics.json").read_text())["images"] == len(before["val"])


@pytest.mark.parametrize("moved", [False, True])
def test_its_model_is_scored_on_the_images_that_it_held_out(stored, moved):
    weights = stored / "finished/checkpoints/best.pt"
    if moved:
        weights = shutil.copy(weights, stored / "photos.pt")
    words = ["data.unlabelled=background", *["data.split_seed=5"] * (not moved)]
    metrics = api.evaluate(weights, stored / "photos", *words, output_dir=stored / "out")
    expected = json.loads((stored / "finished/metrics.json").read_text())
    assert (metrics.images, metrics.coco["AP"]) == (expected["images"], pytest.approx(expected["coco"]["AP"]))


def test_its_results_give_a_report(stored):
    assert "model_int8.xml" in write_report(stored / "finished", None).read_text()


def examples(stored, page):
    return re.findall(r"```python\n(.*?)```", (stored / "manual" / page).read_text(), re.DOTALL)


def test_the_manuals_programs_run_unchanged(stored, scenes, monkeypatch, capsys):
    monkeypatch.chdir(stored)
    # Only the model is made smaller, by settings that the examples do not give.
    train = api.train
    monkeypatch.setattr(api, "train", lambda *words, **settings: train(words[0], *TINY_MODEL, *words[1:], **settings))
    Path("DATA").symlink_to(scenes)
    shutil.copy(next(scenes.glob("val/*.jpg")), "photo.jpg")
    names = {}
    for program in examples(stored, "python-api.md"):
        exec(program, names)
    assert names["results"].rows[0].images_per_s > 0

    PIL.Image.fromarray(photo(2)[0]).save("photo.jpg", quality=100, subsampling=0)
    shutil.copytree("finished", "outputs/RUN")
    shutil.copytree("finished/export", "export")
    shutil.copytree("finished/export", ".", dirs_exist_ok=True)
    *plain_runtimes, other_preprocessing, _ = examples(stored, "export.md")  # the last is an edit to the package
    for program in [
        *examples(stored, "README.md"),
        *examples(stored, "prediction.md"),
        *plain_runtimes[: 2 + WROTE_PT2],
    ]:
        capsys.readouterr()
        exec(program.replace("ov.Core()", "core()").replace("ov.compile_model", "core().compile_model"), {"core": core})
        assert "green" in capsys.readouterr().out

    api.train("DATA", "stages=[train]", "train.max_steps=1", "model.input_size=[320,320]", output_dir="square")
    shutil.copy("square/checkpoints/best.pt", "best.pt")
    Path("DIR").symlink_to(scenes)
    names = {"v2": v2, "torch": torch, "normalize": v2.Normalize([0.5] * 3, [0.25] * 3)}
    exported = []
    monkeypatch.setattr(
        api,
        "export",
        lambda *paths, export, run=api.export: exported.append(run(*paths, export=export | {"targets": ["onnx"]})),
    )
    exec(other_preprocessing, names)
    assert exported[0].passed
