"""An augmentation worked out on the boxes alone, so that the pixels are resampled once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ssd.core.overlap import areas

Size = tuple[int, int]  # (width, height)
Rectangle = tuple[int, int, int, int]  # corners
Adjustment = tuple[str, Any]  # brightness, contrast, saturation or hue with its factor; channels with an order


@dataclass
class Plan:
    """The `source` part of an image, perhaps mirrored, fills the `placed` part of a canvas."""

    image_size: Size
    size: Size  # of the canvas
    source: np.ndarray  # corners in the image
    placed: np.ndarray  # corners on the canvas
    boxes: np.ndarray  # G x 4, corners on the canvas
    kept: np.ndarray  # G: the row that each box had at the start
    handed: bool = False  # whether the image shows a class that a mirror would change
    mirrored: bool = False
    antialias: bool = False
    fill: Sequence[int] = (0, 0, 0)
    colour: list[Adjustment] = field(default_factory=list)

    @classmethod
    def start(cls, size: Size, boxes: np.ndarray, handed: bool = False) -> "Plan":
        whole = np.array([0, 0, *size], dtype=np.float64)
        return cls(size, size, whole, whole, boxes, np.arange(len(boxes)), handed)

    def keep(self, wanted: np.ndarray) -> None:
        self.boxes, self.kept = self.boxes[wanted], self.kept[wanted]

    def reframe(self, left: int, top: int, width: int, height: int, min_visible: float = 0.0) -> None:
        """Make this rectangle the canvas: a crop where it lies inside the old one, padding where outside.

        A box is dropped if none of it is left, or less than `min_visible` of its area. One that is larger than the
        new canvas is measured against the canvas, or an object that fills the view would be taught as background.
        """
        shift, limit = np.array([left, top] * 2), np.array([width, height] * 2)
        placed = (self.placed - shift).clip(0, limit)
        trimmed = (placed - (self.placed - shift)) * _twice(self.source_pixels_per_pixel())
        if self.mirrored:
            trimmed[[0, 2]] = -trimmed[[2, 0]]
        self.size, self.source, self.placed = (width, height), self.source + trimmed, placed
        least = min_visible * np.minimum(areas(self.boxes), width * height)
        self.boxes = (self.boxes - shift).clip(0, limit)
        self.keep((self.boxes[:, 2:] > self.boxes[:, :2]).all(axis=1) & (areas(self.boxes) >= least))

    def mirror(self) -> None:
        signs, shift = np.array([-1, 1, -1, 1]), np.array([self.size[0], 0] * 2)
        self.placed, self.boxes = (each[..., [2, 1, 0, 3]] * signs + shift for each in (self.placed, self.boxes))
        self.mirrored = not self.mirrored

    def resize(self, size: Size) -> None:
        """The image lands on whole pixels, and the boxes go where it does."""
        placed = _whole_pixels(self.placed * _twice(np.divide(size, self.size)), size)
        scale = _twice(_extent(placed) / _extent(self.placed))
        self.boxes = (self.boxes - _twice(self.placed[:2])) * scale + _twice(placed[:2])
        self.size, self.placed = size, placed

    def source_pixels_per_pixel(self) -> np.ndarray:
        return _extent(self.source) / _extent(self.placed)

    def needed_size(self) -> Size:
        """The smallest copy of the image that still has a pixel for each one on the canvas."""
        width, height = np.ceil(self.image_size / self.source_pixels_per_pixel())
        return int(width), int(height)

    def rectangles(self, size: Size) -> tuple[Rectangle, Rectangle]:
        """`source` within a copy of the image that has this size, and `placed`, both in whole pixels."""
        source = _whole_pixels(self.source * _twice(np.divide(size, self.image_size)), size)
        return tuple(source.tolist()), tuple(_whole_pixels(self.placed, self.size).tolist())


def _twice(pair: np.ndarray) -> np.ndarray:
    """(x, y) for both corners. `np.tile` is several times as slow."""
    return np.concatenate([pair, pair])


def _extent(corners: np.ndarray) -> np.ndarray:
    return np.maximum(corners[2:] - corners[:2], 1e-9)


def _whole_pixels(corners: np.ndarray, size: Size) -> np.ndarray:
    """Rounded, and at least one pixel each way."""
    corners = corners.round().astype(np.int64)
    corners[:2] = np.minimum(corners[:2], np.subtract(size, 1))
    corners[2:] = np.maximum(corners[2:], corners[:2] + 1)
    return corners
