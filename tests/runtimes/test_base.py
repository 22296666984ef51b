"""Resizing, batching and export options, which all runtimes share."""

import numpy as np
import pytest
from msgspec.structs import replace

from ssd.core.steps import CenterCrop
from ssd.errors import SsdError
from ssd.runtimes.scoring import detect_split
from ssd.runtimes.signature import IoOptions
from tests.benchmark.fake import BOX, SPEC, FakeRuntime, small_split

SIZES = [(40, 60), (33, 91), (33, 91), (200, 10), (32, 48)]
IMAGES = [np.full((*size, 3), (51 * row, 0, 255), np.uint8) for row, size in enumerate(SIZES)]


def assert_each_image_has_its_own_result(detections):
    for row, (found, (height, width)) in enumerate(zip(detections, SIZES, strict=True)):
        np.testing.assert_allclose(found.boxes, [BOX * [width, height, width, height]], rtol=1e-6)
        np.testing.assert_allclose(found.scores, [row / 5], rtol=1e-6)


@pytest.mark.parametrize("streams", [1, 3])
def test_mixed_sizes_share_batches_and_come_back_in_order_and_source_pixels(streams):
    runtime = FakeRuntime(streams=streams, batch_size=3)
    assert_each_image_has_its_own_result(runtime.detect(IMAGES))
    assert sorted(runtime.shapes) == [(2, 32, 48, 3), (3, 32, 48, 3)]


def test_a_static_runtime_pads_to_a_few_sizes():
    runtime = FakeRuntime(batch_size=12)
    runtime.static = True
    assert_each_image_has_its_own_result(runtime.detect(IMAGES))
    assert (runtime.batch_sizes, runtime.shapes) == ([1, 2, 4, 8, 12], [(8, 32, 48, 3)])


def test_a_fixed_nchw_file_gets_its_own_shape():
    runtime = FakeRuntime(batch_size=1, io=IoOptions(layout="NCHW"), shape=(4, 3, 50, 70))
    assert_each_image_has_its_own_result(runtime.detect(IMAGES))
    assert runtime.shapes == [(4, 3, 50, 70)] * 2


def test_a_bgr_file_gets_blue_first():
    assert [found.scores[0] for found in FakeRuntime(io=IoOptions(bgr=True)).detect(IMAGES)] == [1] * 5


def test_a_pipeline_that_crops_gets_the_source_image():
    runtime = FakeRuntime(batch_size=4, spec=replace(SPEC, preprocess=(CenterCrop((32, 48)),)))
    assert_each_image_has_its_own_result(runtime.detect(IMAGES))
    assert sorted(runtime.shapes) == [(1, 32, 48, 3), (1, 40, 60, 3), (1, 200, 10, 3), (2, 33, 91, 3)]


def test_nothing_is_cast():
    with pytest.raises(SsdError, match=r"expected uint8 .* got float32"):
        FakeRuntime().detect([IMAGES[0].astype(np.float32)])


def test_a_split_is_detected_in_the_frame_of_its_annotations(tmp_path):
    split = small_split(tmp_path, 5)
    split.sizes[2] = (960, 640)
    boxes = [found.boxes[0] for found in detect_split(FakeRuntime(), split)]
    np.testing.assert_allclose(boxes, BOX * np.tile(split.sizes, 2), rtol=1e-6)


def test_a_split_never_shrinks(tmp_path):
    split = small_split(tmp_path, 5)
    split.path(3).unlink()
    with pytest.raises(SsdError, match=split.path(3).name):
        detect_split(FakeRuntime(), split)
