import json
import os
import shutil

import numpy as np
import pytest

from ssd.checkpoint import load_detector
from ssd.cli import predict
from ssd.config.compose import compose
from ssd.errors import SsdError
from ssd.export.convert import write_model
from ssd.prediction.predictor import load
from tests.runs import finish, start


def run(*words):
    return predict.run(compose("predict", words))


def test_a_folder_gives_the_python_apis_detections(tmp_path, scenes, tiny_checkpoint):
    source = shutil.copytree(scenes / "val", tmp_path / "in")
    (source / "val_00002.jpg").write_bytes(b"")
    (source / "val_00008.jpg").rename(source / os.fsdecode(b"z\xe9.jpg"))
    result = run(f"weights={tiny_checkpoint}", f"source={source}", f"output_dir={tmp_path / 'out'}", "batch_size=3")

    document = json.loads(result.file.read_bytes())
    predictor = load(tiny_checkpoint)
    assert (document["complete"], document["min_score"]) == (True, predictor.min_score)
    assert [problem["file"] for problem in document["unreadable"]] == [str(source / "val_00002.jpg")]
    assert len(document["images"]) == len(list((tmp_path / "out" / "drawn").iterdir())) == result.images == 7
    assert document["images"][-1]["file"].endswith("z\\xe9.jpg")
    assert sum(len(image["detections"]) for image in document["images"]) == result.detections.total() > 0
    for image in document["images"][:-1]:
        expected = predictor.predict(image["file"])
        boxes = np.reshape([found["box"] for found in image["detections"]], (-1, 4))
        assert boxes == pytest.approx(expected.boxes, abs=0.02)
        assert [found["name"] for found in image["detections"]] == [predictor.classes[i] for i in expected.labels]


def test_nothing_readable_is_an_error_that_leaves_the_folder_free(tmp_path, tiny_checkpoint):
    (tmp_path / "a.jpg").touch()
    with pytest.raises(SsdError, match="could be read"):
        run(f"weights={tiny_checkpoint}", f"source={tmp_path / 'a.jpg'}", f"output_dir={tmp_path / 'out'}")
    assert list((tmp_path / "out").iterdir()) == []


def test_an_openvino_file_runs_from_a_settings_file_without_torch(tmp_path, scenes, tiny_checkpoint):
    write_model(load_detector(tiny_checkpoint), model := tmp_path / "model.xml")
    settings = {"weights": str(model), "runtime": "openvino", "threads": 1, "streams": 1, "batch_size": 2}
    (tmp_path / "tuned.yaml").write_text(json.dumps(settings))
    words = ["--config", tmp_path / "tuned.yaml", f"source={scenes / 'val'}", f"output_dir={tmp_path / 'out'}"]
    status, output = finish(start(*words, script="scripts/predict.py", launcher=["-X", "importtime"]))
    assert status == 0, output
    imported = {line.rpartition("|")[2].strip() for line in output.splitlines()}
    assert "numpy" in imported and "torch" not in imported
    images = json.loads((tmp_path / "out" / "predictions.json").read_bytes())["images"]
    expected = load(tiny_checkpoint).predict([image["file"] for image in images])
    scores = [found["score"] for image in images for found in image["detections"]]
    assert scores == pytest.approx(np.concatenate([found.scores for found in expected]), abs=1e-3)
