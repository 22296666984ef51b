"""`examples/`, run as their own docstrings say, and the user's code through `_target_`."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch

import ssd
from ssd import api
from ssd.checkpoint import load_detector
from ssd.cli.main import main
from ssd.config.export import FileOptions
from ssd.export.convert import write_model
from tests.runs import ROOT, TINY_MODEL, history, weights
from tests.stored.photos import COLOURS, photo, write_photos

EXAMPLES = ROOT / "examples"
SHORT = [*TINY_MODEL, "stages=[train]", "train.epochs=2", "precision=fp32"]
BY_TARGET = [
    "augment=[{name:RandomZoom},{name:SafeHorizontalFlip},{_target_:own_parts.SensorNoise,levels:4}]",
    "loss.criterion._target_=own_parts.TightBoxes",
    "callbacks=[{_target_:own_parts.PrintBest}]",
]


@pytest.fixture
def example(monkeypatch):
    def run(name, *words):
        monkeypatch.setattr(sys, "argv", [name, *map(str, words)])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    return run


@pytest.fixture(scope="module")
def exported(tiny_checkpoint, tmp_path_factory):
    path = tmp_path_factory.mktemp("exported") / "model.xml"
    write_model(load_detector(tiny_checkpoint), path, FileOptions(model_api=True))
    return path


@pytest.fixture(scope="module")
def scene(scenes):
    return min(scenes.glob("val/*.jpg"))


def test_own_parts_train_alike_as_objects_and_by_target_and_each_has_its_effect(
    example, scenes, tmp_path, monkeypatch, capsys
):
    example("own_parts.py", scenes, *SHORT, f"output_dir={tmp_path / 'objects'}")
    assert capsys.readouterr().out.count("best AP so far") == 2
    monkeypatch.chdir(EXAMPLES)
    monkeypatch.setattr(sys, "path", list(sys.path))
    losses = {}
    without_noise = "augment=[{name:RandomZoom},{name:SafeHorizontalFlip}]"
    for name, words in {
        "target": BY_TARGET,
        "no noise": [without_noise, *BY_TARGET[1:]],
        "no loss": BY_TARGET[:1],
    }.items():
        assert main(["train", f"data.root={scenes}", *SHORT, *words, f"output_dir={tmp_path / name}"]) == 0
        losses[name] = history(tmp_path / name)[0]["loss"]
    torch.testing.assert_close(weights(tmp_path / "target"), weights(tmp_path / "objects"), rtol=0, atol=0)
    assert losses["no noise"] != losses["target"] > 1.2 * losses["no loss"]
    assert "_target_" not in (tmp_path / "target/config.yaml").read_text()


def test_a_resumed_run_imports_nothing_and_asks_for_its_code_again(scenes, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(EXAMPLES)
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert main(["train", f"data.root={scenes}", *SHORT, *BY_TARGET, f"output_dir={tmp_path}"]) == 0
    (tmp_path / "run.json").write_text(
        json.dumps(json.loads((tmp_path / "run.json").read_text()) | {"finished_stages": []})
    )
    del sys.modules["own_parts"]
    assert main(["train", f"resume={tmp_path}"]) == 1
    assert "your own own_parts.SensorNoise" in capsys.readouterr().err and "own_parts" not in sys.modules
    assert main(["train", f"resume={tmp_path}", *BY_TARGET]) == 0

    config = tmp_path / "config.yaml"
    config.write_text(config.read_text().replace("own_code", "_target_"))
    for words in ([f"resume={tmp_path}"], ["--config", str(config)]):
        assert main(["train", *words]) == 1
        assert "imports nothing" in capsys.readouterr().err


def test_an_own_backbone_needs_its_code_for_a_checkpoint_and_not_for_an_export(
    example, scenes, scene, tmp_path, capsys
):
    words = "stages=[train,export]", "train.max_steps=2", "model.input_size=[96,128]", "export.int8=false"
    names = example("own_backbone.py", scenes, scene, *words, f"output_dir={tmp_path}")
    assert "<Detections" in capsys.readouterr().out
    checkpoint = tmp_path / "checkpoints/best.pt"
    assert "backbone.body.stages.4.0.weight" in weights(tmp_path)
    with pytest.raises(ssd.SsdError, match=r"your own backbone, __main__\.PlainNet"):
        ssd.load(checkpoint)
    assert api.evaluate(checkpoint, scenes, backbone=names["PlainNet"], output_dir=tmp_path / "scored").images == 8
    assert ssd.load(tmp_path / "export/model.xml").classes


def test_an_own_reader_is_trained_on_and_accounted_for(example, tmp_path):
    folder = write_photos(tmp_path / "data")
    lines = [
        {"photo": f"{number}.png", "things": [{"kind": list(COLOURS)[photo(number)[1]], "corners": photo(number)[2]}]}
        for number in range(24)
    ]
    (folder / "labels.jsonl").write_text("\n".join(map(json.dumps, lines)))
    example("own_reader.py", folder, *SHORT, "train.max_steps=1", f"output_dir={tmp_path / 'run'}")
    check = json.loads((tmp_path / "run/data_check.json").read_text())
    assert (check["classes"], sum(split["boxes"] for split in check["splits"].values())) == (["green", "red"], 24)
    assert check["ledger"]["left_out"]["images"] == 12


def test_supervision_draws_our_detections(example, exported, scene, tmp_path):
    names = example("with_supervision.py", exported, scene, tmp_path / "drawn.png")
    assert len(names["detections"]) > 0 and list(names["detections"]["class_name"]) == list(names["found"].names)
    assert (np.asarray(PIL.Image.open(tmp_path / "drawn.png")) != names["found"].image).any()


def test_the_service_answers_with_records_and_refuses_what_is_no_image(example, exported, scene, monkeypatch):
    from fastapi.testclient import TestClient

    monkeypatch.setenv("MODEL", str(exported))
    with TestClient(example("service.py")["app"]) as client:
        answer = client.post("/detect?min_score=0.2", content=scene.read_bytes())
        assert answer.json() == ssd.load(exported).predict(scene, 0.2).records() != []
        assert client.post("/detect", content=str(scene).encode()).status_code == 400


def test_model_api_gives_the_same_boxes(exported, scenes):
    from model_api.adapters import OpenvinoAdapter
    from model_api.models import Model

    from ssd.runtimes.openvino_core import core

    theirs = Model.create_model(
        OpenvinoAdapter(core(), str(exported), plugin_config={"INFERENCE_PRECISION_HINT": "f32"})
    )
    ours = ssd.load(exported)
    for path in sorted(scenes.glob("val/*.jpg"))[:3]:
        expected = ours.predict(path, agnostic=False)
        result = theirs(expected.image)
        assert result.label_names == expected.names.tolist() != []
        assert result.bboxes == pytest.approx(expected.boxes, abs=1)  # it rounds them


@pytest.mark.skipif(not shutil.which("g++") or sys.platform != "linux", reason="needs g++")
def test_the_cpp_program_gives_the_same_detections(exported, scene, tmp_path):
    import openvino

    home = Path(openvino.__file__).parent
    library = next(home.glob("libs/libopenvino.so*"))
    flags = [f"-I{home / 'include'}", library, f"-Wl,-rpath,{library.parent}", "-o", tmp_path / "detect"]
    subprocess.run(["g++", "-std=c++17", EXAMPLES / "detect.cpp", *flags], check=True)
    expected = ssd.load(exported).predict(scene, 0.3, agnostic=False)
    PIL.Image.fromarray(expected.image).save(tmp_path / "photo.ppm")
    output = subprocess.check_output([tmp_path / "detect", exported, tmp_path / "photo.ppm", "0.3"], env=os.environ)
    rows = np.loadtxt(output.splitlines(), ndmin=2)
    assert rows[:, 0].tolist() == expected.labels.tolist() != []
    assert rows[:, 2:] == pytest.approx(expected.boxes, abs=0.5)
