import numpy as np

from ssd.core.drawing import draw_boxes


def test_boxes_shrink_with_the_image_which_is_left_unchanged():
    image = np.zeros((400, 800, 3), np.uint8)
    boxes = np.array([[100, 200, 300, 380], [700, 380, 500, 200]])  # the second is reversed
    drawn = np.asarray(draw_boxes(image, boxes, np.array([0, 1]), ["été", "b\nc"], max_side=400))
    assert drawn.shape == (200, 400, 3)
    assert np.flatnonzero(drawn[150].any(axis=1)).tolist() == [50, 51, 149, 150, 250, 251, 349, 350]
    assert drawn[150, 50].tolist() != drawn[150, 250].tolist()
    assert not image.any()
