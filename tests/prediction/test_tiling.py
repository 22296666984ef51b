import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ssd.core.detections import Detections
from ssd.core.tiling import merge, windows
from ssd.prediction.predictor import Predictor
from tests.prediction.blobs import BlobRuntime, patches


@settings(max_examples=50, derandomize=True, database=None, deadline=None)
@given(st.integers(1, 400), st.integers(101, 400), st.integers(32, 100), st.floats(0, 0.75))
def test_tiles_cover_the_image_and_overlap(width, height, tile, overlap):
    whole, *tiles = windows(width, height, tile, overlap)
    assert whole == (0, 0, width, height)
    covered = np.zeros((height, width), bool)
    for left, top, right, bottom in tiles:
        assert covered[top:bottom, left:right].shape == (tile, min(tile, width))
        covered[top:bottom, left:right] = True
    assert covered.all()
    assert np.diff(sorted({top for _, top, _, _ in tiles})).max() <= tile * (1 - overlap) + 1


def test_an_image_within_one_tile_is_searched_once():
    assert windows(100, 60, 100, 0.2) == [(0, 0, 100, 60)]


def test_tiles_find_each_small_object_once_and_keep_a_large_one_whole():
    # The first is cut by the first tile's edge at 100, and the second lies whole in four tiles.
    small = [(0, 95, 10, 105, 20, 250), (0, 84, 84, 94, 94, 240), (1, 490, 490, 500, 500, 230)]
    large = (1, 150, 150, 400, 400, 220)
    image = patches(500, 500, *small, large)
    predictor = Predictor(BlobRuntime())
    assert len(predictor.predict(image)) == 1
    blank, found, again = predictor.predict([patches(300, 50), image, image], tile=100)
    assert len(blank) == 0
    assert found.labels.tolist() == [0, 0, 1, 1]
    assert found.boxes == pytest.approx(np.array([box[1:5] for box in (*small, large)]))
    assert again.records() == found.records()


@pytest.mark.parametrize("tile", [None, 100, 250, 1000])
def test_a_model_with_its_own_tiles_sees_the_whole_photo_smoothed_whatever_tile_is_given(tile):
    # Stripes under half an input pixel wide, which a plain resize would sample only between.
    image = patches(500, 500, *((0, left, 100, left + 2, 160, 250) for left in range(100, 160, 5)))
    found = Predictor(BlobRuntime(tile=100)).predict(image, 0.3, tile=tile)
    assert [100, 100, 160, 160] in found.boxes.tolist()


def test_a_whole_box_takes_the_score_of_a_more_confident_cut_one():
    def one(box, score):
        return Detections(np.array([box], np.float32), np.array([score], np.float32), np.zeros(1, np.int64))

    views = [(0, 0, 180, 100), (0, 0, 100, 100), (80, 0, 180, 100)]
    merged = merge(views, [one([0, 0, 9, 9], 0.5), one([90, 40, 100, 60], 0.9), one([10, 40, 30, 60], 0.3)], iou=0.6)
    assert merged.boxes.tolist() == [[90, 40, 110, 60], [0, 0, 9, 9]]
    assert merged.scores == pytest.approx([0.9, 0.5])
