import ast
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import PIL.Image
import pytest
import torch

from ssd import api
from ssd.checkpoint import load_detector, save_detector
from ssd.cli.main import run_command
from ssd.config.commands import group_options
from ssd.config.compose import compose
from ssd.data.images import read_image
from ssd.export.convert import backend
from ssd.models import untrained_detector
from ssd.models.inference import InferenceModel
from ssd.runtimes import open_runtime
from ssd.runtimes.openvino_core import core
from ssd.stages.export import run
from ssd.system.files import plain
from tests.runs import ROOT

FLOAT_FILES = ["model.xml", "model.onnx", "model.pt2"]
SMALLER = {"mlperf_retinanet": "[256,256]", "mlperf_ssd1200": "[608,608]"}  # at full size they take minutes
DOCS = (ROOT / "docs" / "export.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def exported(tiny_checkpoint, scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    assert run_command("export", [f"weights={tiny_checkpoint}", f"data.root={scenes}", f"output_dir={folder}"]) == 0
    return folder


def test_every_target_is_written_and_scores_as_the_checkpoint_does(exported):
    result = json.loads((exported / "export.json").read_text())
    expected = {*FLOAT_FILES, "model.bin", "model_int8.xml", "model_int8.bin", "export.json"}
    assert {file.name for file in exported.iterdir()} == expected
    assert result["passed"] and result["checkpoint_AP"] > 0.3
    for file in result["files"]:
        assert file["comparison"]["detections"] > 0
        assert file["AP"] == pytest.approx(result["checkpoint_AP"], abs=0.1 if file["int8"] else 0.002)


def test_int8_covers_the_convolutions_and_claims_no_pass_on_eight_images(exported):
    result = json.loads((exported / "export.json").read_text())
    assert (result["int8"]["status"], result["int8"]["ratio"]) == ("unjudged", None)
    assert "too few" in result["int8"]["message"]
    (operations,) = (file["operations"] for file in result["files"] if file["int8"])
    assert {each["precision"] for each in operations if each["type"] == "Convolution"} <= {"u8", "i8"}
    assert {each["precision"] for each in operations if each["type"] in ("Softmax", "NonMaxSuppression")} == {"f32"}


@pytest.mark.parametrize("name", [*FLOAT_FILES, "model_int8.xml"])
def test_each_image_of_a_batch_equals_its_single_run(exported, scenes, name):
    first, second = (np.pad(read_image(file), [(0, 7), (0, 13), (0, 0)]) for file in sorted(scenes.glob("val/*"))[:2])
    batch, runtime = np.stack([first, np.full_like(first, 128), second, first, second]), open_runtime(exported / name)
    together = runtime.infer(batch)
    assert (together["counts"] > 0).tolist() == [True, False, True, True, True]
    for row in range(len(batch)):
        for key, alone in runtime.infer(batch[row : row + 1]).items():
            np.testing.assert_allclose(together[key][row], alone[0], atol=1e-3)


@pytest.mark.parametrize("name", FLOAT_FILES)
def test_the_embedded_resize_is_within_one_grey_level_on_noise(exported, tiny_checkpoint, name):
    image = np.random.default_rng(0).integers(0, 256, (1, 1080, 1920, 3), dtype=np.uint8)
    expected = InferenceModel(load_detector(tiny_checkpoint)).preprocess(torch.from_numpy(image)).numpy()
    pixels, _, _ = backend(exported / name).open_stages(exported / name)(image)
    assert (np.abs(pixels - expected).max(axis=(0, 2, 3)) * [0.229, 0.224, 0.225] * 255).max() <= 1.01


def test_at_the_networks_size_openvino_drops_the_resize(exported):
    model = core().read_model(exported / "model.xml")
    model.reshape([3, 96, 128, 3])
    layers = [node.get_rt_info() for node in core().compile_model(model, "CPU").get_runtime_model().get_ops()]
    kinds = {(layer["layerType"].astype(str), layer["runtimePrecision"].astype(str)) for layer in layers}
    assert "Convolution" in dict(kinds) and "If" not in dict(kinds) and ("Gather", "u8") not in kinds


def test_the_documented_lines_run_quietly_without_this_package(exported, scenes, tmp_path):
    examples = re.findall(r"```python\n(import (?:openvino|onnxruntime|torch).*?)```", DOCS, re.DOTALL)
    assert len(examples) == 3
    shutil.copytree(exported, tmp_path, dirs_exist_ok=True)
    PIL.Image.open(min(scenes.glob("val/*"))).save(tmp_path / "photo.jpg")
    script = "import sys; sys.modules['ssd'] = None\n" + "".join(examples)
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "did not appear" not in done.stderr
    runtime = open_runtime(exported / "model.xml")
    (found,) = runtime.detect([read_image(tmp_path / "photo.jpg")])
    best_classes = [ast.literal_eval(line)[0] for line in done.stdout.splitlines()]
    assert best_classes == [runtime.spec.classes[found.labels[0]]] * 3


def swap_weights(model):
    weights = next(each for each in model.graph.initializer if len(each.dims) == 4)
    weights.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weights)[::-1], weights.name))


def shift_anchors(model):
    anchors = next(each for each in model.graph.initializer if "anchors" in each.name)
    anchors.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(anchors) + 0.25, anchors.name))


def change_scale(model):
    for each in model.graph.initializer:
        if not each.dims and each.data_type == onnx.TensorProto.FLOAT and onnx.numpy_helper.to_array(each) == 255:
            each.CopyFrom(onnx.numpy_helper.from_array(np.float32(250), each.name))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [(swap_weights, "raw outputs"), (shift_anchors, "detections do not match"), (change_scale, "grey levels")],
)
def test_a_corrupt_export_fails_and_is_not_left_behind(
    exported, tiny_checkpoint, scenes, tmp_path, monkeypatch, capsys, corrupt, message
):
    model = onnx.load(exported / "model.onnx")
    corrupt(model)
    monkeypatch.setattr("ssd.export.to_onnx.write", lambda detector, path, options: onnx.save(model, path))
    words = [f"weights={tiny_checkpoint}", f"data.root={scenes}", f"output_dir={tmp_path}", "export.targets=[onnx]"]
    assert run_command("export", words) == 1
    assert message in capsys.readouterr().err
    assert [file.name for file in tmp_path.iterdir()] == ["export.json"]
    assert json.loads((tmp_path / "export.json").read_text())["passed"] is False


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("weights=null", "give weights=FILE"),
        ("weights=missing.pt", "no such file"),
        ("weights=model.onnx", "already an export"),
        ("data.root=/no/such/folder", "does not exist"),
        ("export.targets=[tflite]", "export.targets"),
        ("export.preprocess=[{op:blur}]", "unknown preprocessing op"),
    ],
)
def test_bad_input_is_one_line_before_any_work(tiny_checkpoint, scenes, tmp_path, capsys, word, message):
    words = [f"weights={tiny_checkpoint}", f"data.root={scenes}", f"output_dir={tmp_path / 'out'}", word]
    assert run_command("export", words) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", group_options("model"))
def test_every_model_exports_to_every_target(name, tmp_path):
    torch.manual_seed(0)
    words = [f"model={name}", *([f"model.input_size={SMALLER[name]}"] if name in SMALLER else [])]
    detector = untrained_detector(compose("train", words).model, [f"class {label}" for label in range(12)])
    save_detector(tmp_path / "model.pt", detector)
    result = run(compose("export", [f"weights={tmp_path / 'model.pt'}", f"output_dir={tmp_path / 'export'}"]))
    assert [(file.file, file.problems) for file in result.files] == [(file, []) for file in FLOAT_FILES]


def test_the_cost_of_other_preprocessing_is_shown(tiny_checkpoint, scenes, tmp_path, caplog):
    washed_out = {"op": "normalize", "mean": [0, 0, 0], "std": [50, 50, 50]}
    steps = [*plain(load_detector(tiny_checkpoint).spec.preprocess[:-1]), washed_out]
    with caplog.at_level("INFO", "ssd"):
        result = api.export(
            tiny_checkpoint, scenes, export={"preprocess": steps, "targets": ["torch"]}, output_dir=tmp_path
        )
    assert result.preprocessed_AP < 0.3 < result.checkpoint_AP
    assert abs(result.files[0].AP - result.preprocessed_AP) <= 0.002
    assert "export.preprocess lowers AP" in caplog.text
