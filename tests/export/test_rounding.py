import numpy as np
import openvino as ov
import pytest
import torch
from torch import nn
from torch.nn.functional import avg_pool2d

from ssd import pretrained
from ssd.checkpoint import load_detector
from ssd.config.compose import compose
from ssd.config.export import FileOptions
from ssd.data.dataset import open_dataset
from ssd.export.quantization import Quantized, _groups, quantize
from ssd.export.rounding import round_with_feedback, rounded_weights
from ssd.export.to_openvino import Converted
from ssd.runtimes.openvino_core import FLOAT32, core


def test_weights_land_on_levels_within_their_filters_range():
    torch.manual_seed(0)
    weights, inputs = torch.randn(3, 8, 20), torch.randn(3, 20, 50) + 4
    inputs[1] = 0  # a channel that never fires
    steps = weights.abs().amax(dim=2, keepdim=True) / 7
    rounded = round_with_feedback(weights, steps, inputs @ inputs.mT)
    levels = rounded / steps
    torch.testing.assert_close(levels, levels.round())
    assert levels.round().abs().max() == 7
    torch.testing.assert_close(levels[1], (weights / steps)[1].round())


def smooth_maps(count):
    """As in a photo, neighbouring values are alike."""
    return avg_pool2d(torch.rand(count, 4, 40, 40), 5, 1)


def with_quantised_weights(layer, limit):
    model = ov.convert_model(torch.export.export(layer, (smooth_maps(1),)))
    ov._offline_transformations.apply_moc_transformations(model, cf=True)
    (node,) = (each for each in model.get_ops() if each.get_type_name().endswith("Convolution"))
    high = np.abs(node.input_value(1).get_node().get_data()).max(axis=(-3, -2, -1), keepdims=True)
    quantizer = ov.opset13.fake_quantize(node.input_value(1), -high, high, -high, high, 2 * limit + 1, name="weights")
    node.input(1).replace_source_output(quantizer.output(0))
    return model


def run(model, inputs):
    return torch.from_numpy(core().compile_model(model, "CPU", FLOAT32)(inputs.numpy())[0])


@pytest.mark.parametrize(
    "layout", [{}, {"groups": 2}, {"groups": 4}, {"stride": 2}, {"dilation": 2}, {"kernel_size": (1, 5)}], ids=str
)
def test_a_convolution_errs_far_less_than_with_the_nearest_levels(layout):
    torch.manual_seed(0)
    layer = nn.Conv2d(4, 32, **{"kernel_size": 3, "bias": False} | layout).requires_grad_(False)
    nearest = with_quantised_weights(layer, limit=15)
    careful = Quantized(nearest, rounded_weights(nearest, smooth_maps(4).split(1))).network()
    unseen = smooth_maps(1)
    before, after = ((run(model, unseen) - layer(unseen)).square().mean() for model in (nearest, careful))
    assert after < before / 3


@pytest.fixture(scope="module")
def shipped(scenes):
    detector = load_detector(pretrained.DEFAULT).eval().requires_grad_(False)
    converted = Converted(detector, FileOptions())
    calibration = open_dataset(compose("train", [f"data.root={scenes}"]).data).split("train").subset(range(2))
    return detector, converted, quantize(converted, calibration)


def test_layers_that_go_back_to_float_get_their_trained_weights(shipped):
    detector, _, quantized = shipped
    pixels = torch.rand(1, 3, *detector.spec.input_size)
    logits = run(quantized.network(_groups(quantized.model)), pixels)
    torch.testing.assert_close(logits, detector(pixels)[0], atol=2e-3, rtol=0)


def test_no_pair_of_products_can_saturate_16_bits(shipped, tmp_path):
    """A CPU without VNNI adds them so. The file would then be less accurate there than where it was judged."""
    _, converted, quantized = shipped
    converted.save(tmp_path / "model.xml", quantized.network())
    layers = [
        node for node in core().read_model(tmp_path / "model.xml").get_ops() if node.type_info.name == "Convolution"
    ]
    assert len(layers) > 50
    for layer in layers:
        stored = layer.input_value(1).get_node()
        while stored.inputs():
            stored = stored.input_value(0).get_node()
        assert stored.get_element_type() == ov.Type.i8
        assert 2 * 255 * np.abs(stored.get_data().astype(int)).max() < 2**15
