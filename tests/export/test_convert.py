"""Files from `write_model`, opened with each target's own library."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2

from ssd.config.export import ExportType, FileOptions
from ssd.core.spec import NmsSettings
from ssd.export.convert import backend, write_model
from ssd.export.verify import compare, mismatches
from ssd.models.inference import InferenceModel
from ssd.preprocess.pipeline import describe
from ssd.runtimes import open_runtime
from ssd.runtimes.openvino_core import core
from tests.export.toys import NMS, toy_detector
from tests.preprocess.pipelines import bound, grey_levels_off, image_sizes, noise, pipelines
from tests.runs import ROOT

TARGETS = [target.suffix for target in ExportType]
OPENVINO_IN_CI = [".xml", *(pytest.param(suffix, marks=pytest.mark.slow) for suffix in TARGETS[1:])]


def assert_embedded(pipeline, sizes, path):
    steps, input_size = describe(pipeline)
    write_model(toy_detector(size=input_size, preprocess=steps), path, FileOptions(raw=True))
    stages = backend(path).open_stages(path)
    for size in [*sizes, input_size]:
        assert grey_levels_off(stages(noise(size))[0], pipeline, noise(size)) <= bound(steps), size


@pytest.mark.slow
@pytest.mark.parametrize("suffix", TARGETS)
def test_a_pipeline_that_openvinos_own_converter_gets_wrong(suffix, tmp_path):
    geometry = [v2.Resize(45, Mode.BICUBIC, 60), v2.Pad((3, 9), padding_mode="reflect"), v2.CenterCrop((70, 43))]
    pipeline = v2.Compose([v2.Grayscale(), *geometry, v2.ToDtype(torch.float32, scale=True)])
    assert_embedded(pipeline, [(1080, 1920), (131, 100), (30, 31)], tmp_path / f"model{suffix}")


@pytest.mark.slow
@pytest.mark.parametrize("suffix", TARGETS)
@settings(max_examples=8, derandomize=True, deadline=None, phases=[Phase.generate])
@given(pipeline=pipelines(), sizes=st.lists(image_sizes, min_size=8, max_size=8))
def test_random_pipelines_are_embedded(suffix, tmp_path_factory, pipeline, sizes):
    assert_embedded(pipeline, sizes, tmp_path_factory.mktemp("pipeline") / f"model{suffix}")


@pytest.mark.slow
@pytest.mark.parametrize("suffix", TARGETS)
@pytest.mark.parametrize("mode", [Mode.NEAREST, Mode.NEAREST_EXACT])
def test_nearest_picks_torchs_pixel_where_rounding_decides(suffix, mode, tmp_path):
    pipeline = v2.Compose([v2.Resize((82, 110), mode), v2.ToDtype(torch.float32, scale=True)])
    assert_embedded(pipeline, [(side, side + 1) for side in range(20, 400)], tmp_path / f"model{suffix}")


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "voting"])
def far_pair(request):
    """On a 4000 x 3000 image it finds two boxes of class 79 near (3000, 2000), 2 px apart, and nothing else."""
    to_input = torch.tensor([48 / 4000, 32 / 3000] * 2)
    pair = torch.tensor([[3001.0, 2001, 3041, 2041], [3003, 2001, 3043, 2041]]) * to_input
    detector = toy_detector(
        classes=80,
        nms=replace(NMS, vote=request.param),
        preprocess=describe(v2.Compose([v2.Resize((32, 48)), v2.ToDtype(torch.float32, scale=True)]))[0],
        place_anchors=lambda grids: [pair.repeat(rows * columns, 1) for rows, columns in grids],
    )
    for predictor in detector.head.predictors.requires_grad_(False):
        predictor.weight *= 1e-4
        predictor.bias.zero_().view(2, -1)[:, 4 + 80] = torch.tensor([8.0, 7.0])
    return detector


def assert_one_far_box(detector, boxes, scores, labels, counts):
    assert (counts[0], labels[0, 0]) == (1, 79)
    left = 3001.8 if detector.spec.nms.vote else 3001  # the weaker has 41% of the vote
    np.testing.assert_allclose(boxes[0, 0], [left, 2001, left + 40, 2041], atol=0.5)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_decoding_stays_float32_under_autocast(far_pair, dtype):
    with torch.no_grad(), torch.autocast("cpu", dtype):
        assert_one_far_box(far_pair, *InferenceModel(far_pair)(torch.zeros(1, 3000, 4000, 3, dtype=torch.uint8)))


def test_plain_openvino_in_half_precision_decodes_and_resizes_in_float32(far_pair, tmp_path):
    write_model(far_pair, tmp_path / "model.xml", FileOptions(fp16_weights=True))
    model, photo = core().read_model(tmp_path / "model.xml"), noise((1080, 1920), count=1)
    model.add_outputs("pixels")
    expected = InferenceModel(far_pair).preprocess(torch.from_numpy(photo)).numpy()
    for hint in ({}, {"INFERENCE_PRECISION_HINT": "bf16"}, {"INFERENCE_PRECISION_HINT": "f16"}):
        compiled = core().compile_model(model, "CPU", hint)
        assert_one_far_box(far_pair, *compiled(np.zeros((1, 3000, 4000, 3), np.uint8)).to_tuple()[:4])
        assert np.abs(compiled(photo)["pixels"] - expected).max() * 255 <= 2


@pytest.mark.parametrize("suffix", OPENVINO_IN_CI)
def test_the_per_class_rule_is_exact_with_and_without_its_shortlist(suffix, tmp_path):
    """A bright image makes one class fill the shortlist, so that the whole list must run."""
    detector = toy_detector(30, NmsSettings(0.001, 8, "class", 0.5, 20, True), background=False)
    with torch.no_grad():
        detector.backbone.fine.weight[0], detector.backbone.fine.bias[0] = 1 / 48, 0
        detector.head.predictors[0].weight.view(2, -1, 8, 3, 3)[:, 4 + 5, 0, 1, 1] = 4
    write_model(detector, tmp_path / f"model{suffix}")
    runtime, (dark, bright) = open_runtime(tmp_path / f"model{suffix}"), noise((32, 48))
    dark, bright = dark // 16, bright // 2 + 128
    for batch in (np.stack([dark]), np.stack([dark, bright, dark]), np.stack([bright]), np.stack([dark] * 5)):
        with torch.no_grad():
            expected = InferenceModel(detector)(torch.from_numpy(batch))
        assert expected[3].min() == 20
        torch.testing.assert_close([torch.tensor(each) for each in runtime.infer(batch).values()], list(expected))


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        (".onnx", FileOptions(bgr=True, layout="NCHW", shape=(2, 50, 70), fp16_weights=True, raw=True)),
        *(
            pytest.param(suffix, options, marks=pytest.mark.slow)
            for suffix in TARGETS
            for options in (
                FileOptions(bgr=True, layout="NCHW", fp16_weights=True),
                FileOptions(shape=(2, 50, 70), raw=True),
                FileOptions(shape=(1, 32, 48)),
            )
        ),
    ],
)
def test_options(suffix, options, tmp_path):
    detector, path = toy_detector(), tmp_path / f"model{suffix}"
    write_model(detector, path, options)
    runtime = open_runtime(path)
    assert (runtime.io.bgr, runtime.io.layout, runtime.io.raw) == (options.bgr, options.layout, options.raw)
    assert tuple(runtime.input.length(axis) for axis in "NHW") == (options.shape or (None, None, None))
    comparison = compare(path, runtime, InferenceModel(detector), list(noise((60, 80), 3)), options)
    assert mismatches(comparison, detector.spec, "fp16" if options.fp16_weights else "fp32") == []
    assert (comparison.raw_error > 1e-5) == options.fp16_weights


def test_importing_the_converters_opens_no_connection(tmp_path):
    script = """
import sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "urllib.Request"):
        print("attempt:", event, flush=True)
        raise OSError(event)
sys.addaudithook(refuse)
import ssd.export.int8
"""
    environment = {name: value for name, value in os.environ.items() if name != "CI" and "TELEMETRY" not in name}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, env=environment | {"HOME": str(tmp_path)}, capture_output=True
    )
    assert (done.returncode, done.stdout) == (0, b"")
