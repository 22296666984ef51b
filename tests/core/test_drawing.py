import numpy as np
import pytest

from ssd.core.drawing import draw_boxes
from ssd.core.fonts import legible


def test_boxes_shrink_with_the_image_which_is_left_unchanged():
    image = np.zeros((400, 800, 3), np.uint8)
    boxes = np.array([[100, 200, 300, 380], [700, 380, 500, 200]])  # the second is reversed
    drawn = np.asarray(draw_boxes(image, boxes, np.array([0, 1]), ["été", "b\nc"], max_side=400))
    assert drawn.shape == (200, 400, 3)
    assert np.flatnonzero(drawn[150].any(axis=1)).tolist() == [50, 51, 149, 150, 250, 251, 349, 350]
    assert drawn[150, 50].tolist() != drawn[150, 250].tolist()
    assert not image.any()


@pytest.mark.parametrize("names", [("猫", "犬"), ("他", "她"), ("고양이", "강아지"), ("แมว", "หมา"), ("été", "ete")])
def test_names_in_any_script_can_be_told_apart(names):
    for label, name in enumerate(names):
        text, font = legible(name, label, 14)
        assert not any(
            bytes(font.getmask(letter)) == bytes(font.getmask("\U0010ffff")) for letter in text.replace(" ", "")
        )
    assert legible(names[0], 0, 14)[0] != legible(names[1], 1, 14)[0]
