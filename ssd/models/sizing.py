"""Choosing the input size from the training data."""

import math

import numpy as np

from ssd.core.structures import Split

DEFAULT_INPUT_SIZE = (320, 320)  # where there is no data to follow
SMALL_OBJECT_PIXELS = 28  # the input grows until small objects are about this wide
SIDE_RANGE = (256, 640)  # of the square with the input's area
_LOST_PIXELS = 6  # an object narrower than this at the input is seldom found
_TILED_OBJECT_PIXELS = 20  # at the input; a larger figure would mean more tiles, and each costs an inference


def fit_input_size(split: Split | None, scale: float = 1.0, tile: int | None = None) -> tuple[int, int]:
    """(height, width) in the shape of the usual image or tile, with more pixels where objects are small."""
    if not split:
        return DEFAULT_INPUT_SIZE
    frames = np.minimum(split.sizes, tile) if tile else split.sizes
    least, most = SIDE_RANGE
    wanted = SMALL_OBJECT_PIXELS / _small_object(split, frames)
    side = max(scale * min(wanted, most, _usual_side(frames)), least)
    widening = math.exp(np.log(frames[:, 0] / frames[:, 1]).mean() / 2)
    return max(round(side / widening / 32), 2) * 32, max(round(side * widening / 32), 2) * 32


def fit_tile(split: Split | None, input_size: tuple[int, int] | None) -> int | None:
    """A tile's side in the photos' pixels, if small objects would be lost in a whole photo at the input's size."""
    if not split:
        return None
    side = math.sqrt(math.prod(input_size)) if input_size else SIDE_RANGE[1]
    native, small = native_side(split), _small_object(split, split.sizes)
    if small * side >= _LOST_PIXELS or native < 2 * max(side, SIDE_RANGE[1]):
        return None
    wanted = side * small * native / _TILED_OBJECT_PIXELS
    return 32 * round(min(max(wanted, side), native / 2) / 32)


def _small_object(split: Split, frames: np.ndarray) -> float:
    """The side of a small object, as a share of its frame's."""
    relative = np.sqrt(relative_sizes(split, frames).prod(axis=1))
    # AP weighs classes equally, so each class has the same say however rare it is.
    weights = 1 / np.bincount(split.labels)[split.labels]
    return float(np.quantile(relative, 0.2, weights=weights, method="inverted_cdf"))


def _usual_side(frames: np.ndarray) -> float:
    return float(np.median(np.sqrt(frames.prod(axis=1, dtype=np.float64))))


def native_side(split: Split) -> float:
    """Of the square with the usual image's area."""
    return _usual_side(split.sizes)


def relative_sizes(split: Split, frames: np.ndarray) -> np.ndarray:
    """M x 2: each box's (width, height) as fractions of its image's frame, which is the image or a tile of it."""
    return (split.boxes[:, 2:] - split.boxes[:, :2]) / frames[split.box_images()]
