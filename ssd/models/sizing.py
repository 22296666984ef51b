"""Choosing the input size from the training data."""

import math

import numpy as np

from ssd.core.structures import Split

DEFAULT_INPUT_SIZE = (320, 320)  # where there is no data to follow
SMALL_OBJECT_PIXELS = 28  # the input grows until small objects are about this wide
SIDE_RANGE = (256, 640)  # of the square with the input's area


def fit_input_size(split: Split | None, scale: float = 1.0) -> tuple[int, int]:
    """(height, width) in the images' usual shape, with more pixels where objects are small."""
    if not split:
        return DEFAULT_INPUT_SIZE
    relative = np.sqrt(relative_sizes(split).prod(axis=1))
    # AP weighs classes equally, so each class has the same say however rare it is.
    weights = 1 / np.bincount(split.labels)[split.labels]
    small = np.quantile(relative, 0.2, weights=weights, method="inverted_cdf")
    least, most = SIDE_RANGE
    side = max(scale * min(SMALL_OBJECT_PIXELS / small, most, native_side(split)), least * max(scale, 1))
    widening = math.exp(np.log(split.sizes[:, 0] / split.sizes[:, 1]).mean() / 2)
    return max(round(side / widening / 32), 2) * 32, max(round(side * widening / 32), 2) * 32


def native_side(split: Split) -> float:
    """Of the square with the usual image's area."""
    return float(np.median(np.sqrt(split.sizes.prod(axis=1, dtype=np.float64))))


def relative_sizes(split: Split) -> np.ndarray:
    """M x 2: each box's (width, height) as fractions of its image."""
    return (split.boxes[:, 2:] - split.boxes[:, :2]) / split.sizes[split.box_images()]
