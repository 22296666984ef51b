import dataclasses

import numpy as np
import openvino as ov
import PIL.Image
import pytest
import torch
from msgspec.structs import replace

from ssd import pretrained
from ssd.checkpoint import load_detector
from ssd.config.compose import compose
from ssd.config.export import FileOptions
from ssd.data.dataset import open_dataset
from ssd.data.images import load_image
from ssd.data.synthetic import write_scenes
from ssd.export.convert import write_int8
from ssd.export.int8 import write_accurate_int8
from ssd.export.quantization import quantize
from ssd.export.to_openvino import Converted, open_stages
from ssd.export.verify import compare, mismatches
from ssd.models import untrained_detector
from ssd.models.inference import InferenceModel
from ssd.runtimes import open_runtime
from ssd.runtimes.openvino_core import core


@pytest.fixture(scope="module")
def splits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("more-scenes")
    write_scenes(folder, {"train": 44, "val": 22}, size=(160, 120), seed=1)
    dataset = open_dataset(compose("train", [f"data.root={folder}"]).data)
    return dataset.split("train"), dataset.split("val")


@pytest.fixture(scope="module")
def fragile(tiny_checkpoint):
    """The same function, but one channel is so large that INT8 leaves nothing of those beside it."""
    detector = load_detector(tiny_checkpoint).requires_grad_(False)
    norm, reader = detector.neck.blends[-1][1], detector.head.predictors[0]
    norm.weight[0] *= 1000
    norm.bias[0] *= 1000
    reader.weight[:, 0] /= 1000
    return detector, Converted(detector, FileOptions())


@pytest.fixture(scope="module")
def settings(tiny_checkpoint):
    return compose("export", [f"weights={tiny_checkpoint}"]).export


def test_the_layer_that_breaks_int8_goes_back_to_float(fragile, splits, settings, tmp_path, monkeypatch):
    path, save = tmp_path / "model_int8.xml", Converted.save

    def save_as_on_windows(converted, file, *network):
        assert not file.exists(), "an earlier attempt may still be mapped"
        save(converted, file, *network)

    monkeypatch.setattr(Converted, "save", save_as_on_windows)
    report = write_accurate_int8(*fragile, *splits, replace(settings, min_int8_ratio=0.9), path)
    assert (report.status, len(report.float_layers)) == ("held", 1)
    assert "blends.2" in report.float_layers[0]
    assert report.ratio >= 0.9
    assert (report.calibration_images, report.tuning_images) == (22, 22)
    assert path.exists()


@pytest.mark.slow
def test_int8_that_cannot_hold_leaves_no_file(fragile, splits, settings, tmp_path):
    path = tmp_path / "model_int8.xml"
    report = write_accurate_int8(*fragile, *splits, replace(settings, min_int8_ratio=2.0), path)
    assert report.status == "failed"
    assert "keeps only" in report.message
    assert not path.exists()


def test_a_network_with_linear_layers_is_clean_and_reshapeable(splits, tmp_path):
    words = ["model.options.backbone=test_convnext", "model.input_size=[64,64]", "model.options.strides=[8,16]"]
    torch.manual_seed(0)
    write_int8(untrained_detector(compose("train", words).model, ["a"]), splits[0], tmp_path / "model.xml", images=2)
    model = core().read_model(tmp_path / "model.xml")

    def ancestors(node):
        return [node, *(each for value in node.input_values() for each in ancestors(value.get_node()))]

    products = [node for node in model.get_ops() if node.get_type_name() == "MatMul"]
    assert products
    for product in products:
        weights = ancestors(product.input_value(1).get_node())
        assert product.get_attributes()["transpose_b"]
        assert "Transpose" not in [node.get_type_name() for node in weights]
        assert ov.Type.i8 in [node.get_element_type() for node in weights]
    model.reshape([5, 64, 64, 3])
    assert core().compile_model(model, "CPU")(np.zeros((5, 64, 64, 3), np.uint8))["counts"].shape == (5,)


def shifted_logits(detector):
    """The same detections from logits that are far off, as INT8's can be."""
    for predictor in detector.head.predictors:
        predictor.bias.data.view(-1, detector.head.fields)[:, 4:] -= 10


def swapped_channels(detector):
    weight = detector.neck.laterals[0][0].weight
    weight.data = weight.data.flip(0)


@pytest.mark.parametrize(("change", "passes"), [(shifted_logits, True), (swapped_channels, False)])
def test_int8_is_judged_by_what_it_detects(tiny_checkpoint, splits, tmp_path, change, passes):
    detector, changed, path = load_detector(tiny_checkpoint), load_detector(tiny_checkpoint), tmp_path / "model.xml"
    change(changed)
    write_int8(changed, splits[0], path, images=8)
    images = [load_image(splits[1], index) for index in range(6)]
    comparison = compare(path, open_runtime(path), InferenceModel(detector), images, FileOptions())
    problems = mismatches(comparison, detector.spec, "int8")
    assert comparison.confident > 10
    if passes:
        assert comparison.raw_error > 0.5 and not problems
    else:
        assert "confident detections" in problems[0]


def test_an_int8_file_is_compared_with_its_own_raw_outputs(splits, tmp_path):
    """In a deep network, an input that is rounded otherwise changes every detection."""
    detector, path = load_detector(pretrained.DEFAULT), tmp_path / "model.xml"
    write_int8(detector, splits[0], path, images=2)
    images = [load_image(splits[1], 0)]
    comparison = compare(path, open_runtime(path), InferenceModel(detector), images, FileOptions())
    assert comparison.detections > 20 and comparison.unmatched == 0


def test_int8_pixels_are_quantised_early_and_verified_before_that(tiny_checkpoint, splits, tmp_path):
    converted, path = Converted(load_detector(tiny_checkpoint), FileOptions()), tmp_path / "model.xml"
    dull = tmp_path / "dull.png"  # black is outside the range that it calibrates
    PIL.Image.fromarray(load_image(splits[0], 0) // 4 + 96).save(dull)
    calibration = dataclasses.replace(splits[0].subset([0]), paths=np.array([bytes(dull)]))
    converted.save(path, quantize(converted, calibration).network())
    converted.save(tmp_path / "float.xml")
    black = np.zeros((1, 120, 160, 3), np.uint8)
    pixels, float_pixels = (open_stages(file)(black)[0] for file in (path, tmp_path / "float.xml"))
    np.testing.assert_allclose(pixels, float_pixels, atol=1e-5)
    nodes = core().read_model(path).get_ordered_ops()
    first = next(node for node in nodes if node.get_type_name() == "FakeQuantize")
    assert first.input_value(0).get_node().get_type_name() == "Add"  # the normalisation, with which it is fused
