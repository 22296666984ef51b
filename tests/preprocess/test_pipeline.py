import json
import pickle
from unittest.mock import patch

import numpy as np
import PIL.Image
import pytest
import torch
from hypothesis import given, settings
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from ssd.core.spec import ModelSpec
from ssd.core.steps import parse_steps
from ssd.errors import SsdError
from ssd.preprocess.graph import Preprocess, to_source
from ssd.preprocess.host import only_stretches, stretch
from ssd.preprocess.pipeline import describe
from tests.export.toys import NMS
from tests.preprocess.pipelines import MODES, bound, grey_levels_off, image_sizes, noise, pipelines


def spec_of(steps, size):
    return ModelSpec("toy", {}, size, parse_steps(json.loads(json.dumps(steps))), ("thing",), NMS)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(pipelines(), image_sizes)
def test_evaluation_and_the_exported_code_equal_the_pipeline(pipeline, size):
    steps, input_size = describe(pipeline)
    preprocess, images = Preprocess(spec_of(steps, input_size)), noise(size)
    assert grey_levels_off(preprocess(torch.from_numpy(images)), pipeline, images) <= 1
    with patch("torch.compiler.is_exporting", return_value=True):
        pixels = preprocess(torch.from_numpy(images))
    assert grey_levels_off(pixels, pipeline, images) <= bound(steps)


@pytest.mark.filterwarnings("ignore:Anti-alias option")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("library", [v1, v2])
def test_steps_before_to_tensor_follow_pillow(library, mode):
    to_tensor = v1.ToTensor() if library is v1 else v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
    steps = [library.Grayscale(3), library.Resize(41, mode, antialias=False), library.CenterCrop(36), to_tensor]
    pipeline, images = library.Compose(steps), noise((127, 151), count=1)
    pixels = Preprocess(spec_of(*describe(pipeline)))(torch.from_numpy(images))
    assert (pixels[0] - pipeline(PIL.Image.fromarray(images[0]))).abs().max() * 255 <= 2.01


@pytest.mark.parametrize(
    "geometry",
    [
        [v2.Resize((40, 64))],
        [v2.Resize(50, max_size=60), v2.CenterCrop((42, 80))],
        [v2.Resize(None, max_size=64), v2.CenterCrop(64)],
        [v2.Pad((3, 9)), v2.CenterCrop((71, 100)), v2.Resize((33, 47)), v2.Pad((1, 2, 3, 4))],
    ],
)
def test_boxes_come_back_to_source_pixels(geometry):
    pipeline, image = v2.Compose(geometry), torch.zeros(1, 90, 141, 3, dtype=torch.uint8)
    boxes = torch.tensor([[50.0, 30.0, 80.0, 55.0]])
    moved = pipeline(tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(90, 141)))
    _, mapping = Preprocess(spec_of(*describe(pipeline))).with_mapping(image)
    torch.testing.assert_close(to_source(moved.data, mapping, clip=True), boxes)
    everything = torch.tensor([[-99.0, -99.0, 999.0, 999.0]])
    assert to_source(everything, mapping, clip=True).tolist() == [[0, 0, 141, 90]]


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(1080, 1920), (50, 70)])
def test_the_hosts_resize_equals_the_models(size, interpolation, antialias):
    spec = spec_of([{"op": "resize", "interpolation": interpolation, "antialias": antialias}], (96, 128))
    if only_stretches(spec):
        image = noise(size, count=1)
        expected = Preprocess(spec)(torch.from_numpy(image))[0].permute(1, 2, 0).numpy()
        assert np.abs(stretch(image[0], spec) - expected).max() <= bound([{"interpolation": interpolation}])
    else:
        assert (interpolation, antialias) == ("bicubic", False)


def test_the_callers_transform_is_left_alone():
    pipeline = v1.Compose([v1.Resize((40, 50), antialias=False), v1.ToTensor(), v1.Normalize([0.5] * 3, [0.2] * 3)])
    before = pickle.dumps(pipeline)
    steps, _ = describe(pipeline)
    steps[-1]["mean"].clear()
    assert pickle.dumps(pipeline) == before


class Brighter(v2.Resize):
    pass


@pytest.mark.parametrize(
    ("transforms", "message"),
    [
        ([v2.Resize((40, 40)), v2.GaussianBlur(3)], "GaussianBlur cannot be embedded"),
        ([Brighter((40, 40))], "Brighter cannot be embedded"),
        ([v2.Resize(40)], "must end at a fixed size"),
        ([v2.Resize(40, max_size=45)], "must end at a fixed size"),
        ([v1.ToTensor()], "must end at a fixed size"),
        ([v1.Resize((40, 40), v1.InterpolationMode.LANCZOS)], "lanczos"),
        ([v2.Resize((40, 40)), v2.ToDtype(torch.float16)], "float16"),
        ([v2.Resize((40, 40)), v2.Normalize([0.5], [0.5])], "needs to_float"),
        ([v2.Resize((40, 40)), v1.ConvertImageDtype(torch.float32), v2.Normalize([0, 0], [1, 1])], "do not fit"),
    ],
)
def test_what_cannot_be_embedded_is_refused_by_name(transforms, message):
    with pytest.raises(SsdError, match=message):
        describe(v2.Compose(transforms))


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([{"op": "blur"}], "unknown preprocessing op 'blur'"),
        ([{"op": "center_crop", "size": [40, 40], "sise": 1}], "unknown field `sise`"),
        ([{"op": "center_crop", "size": [10**6, 10**6]}], "<= 8192"),
        ([{"op": "center_crop", "size": [40, 41]}], r"ends at size \(40, 41\), but the network takes \(40, 40\)"),
    ],
)
def test_bad_steps_in_a_spec_are_refused(steps, message):
    with pytest.raises(SsdError, match=message):
        Preprocess(spec_of(steps, (40, 40)))
