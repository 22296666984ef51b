"""`Sample`: an image that is ready for a model."""

from typing import NamedTuple

import numpy as np

from ssd.core.tiling import Window


class Sample(NamedTuple):
    pixels: np.ndarray  # in the model's own layout and channel order
    to_source: np.ndarray  # float32 4, the factors from boxes on `pixels` to boxes on the source
    content: np.ndarray | None = None  # float32 4, the image's corners on `pixels`, for an adapter that may pad it
    views: tuple[tuple[Window, "Sample"], ...] = ()  # of a tiled photo: the whole, and then each tile, on the source
