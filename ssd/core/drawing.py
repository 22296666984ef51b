"""Labelled boxes on an image."""

import colorsys
from collections.abc import Sequence

import numpy as np
import PIL.Image
from PIL import ImageDraw

from ssd.core.detections import Image
from ssd.core.fonts import legible

_GOLDEN_RATIO = 0.618034  # steps of this much hue keep neighbouring labels far apart, however many there are


def draw_boxes(
    image: Image,
    boxes: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str],
    scores: np.ndarray | None = None,
    max_side: int | None = None,
) -> PIL.Image.Image:
    """A copy of `image` with each box (corners, in its pixels) outlined and named; the first lies on top.

    `max_side` shrinks the image before drawing, which keeps the text legible.
    """
    canvas = PIL.Image.fromarray(image)
    if max_side is not None:
        canvas.thumbnail((max_side, max_side))
    scale = np.tile(np.divide(canvas.size, image.shape[1::-1]), 2)
    limits = np.tile(canvas.size, 2) - 1
    corners = np.sort((np.nan_to_num(boxes) * scale).clip(0, limits).reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    font_size = max(10, max(canvas.size) // 64)
    line_width = max(2, max(canvas.size) // 400)
    pen = ImageDraw.Draw(canvas)
    back_to_front = list(enumerate(corners.round().tolist()))[::-1]
    for row, box in back_to_front:
        pen.rectangle(box, outline=_class_colour(int(labels[row])), width=line_width)
    for row, (left, top, _, _) in back_to_front:  # after all the outlines, so that none crosses a name
        name, font = legible(classes[labels[row]], int(labels[row]), font_size)
        text = f" {name} " if scores is None else f" {name} {scores[row]:.2f} "
        width, height = font.getlength(text), sum(font.getmetrics())
        x, y = max(0, min(left, canvas.width - width)), max(0, top - height)
        pen.rectangle((x, y, x + width, y + height), fill=_class_colour(int(labels[row])))
        pen.text((x, y), text, fill="black", font=font)
    return canvas


def _class_colour(label: int) -> tuple[int, int, int]:
    """Light enough for black text."""
    red, green, blue = colorsys.hls_to_rgb((0.13 + label * _GOLDEN_RATIO) % 1, 0.72, 1.0)
    return round(255 * red), round(255 * green), round(255 * blue)
