"""Example images, small enough to embed. The page draws the boxes over them."""

import base64
import io
import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import PIL.Image

from ssd.core.structures import Split
from ssd.data.images import load_image
from ssd.errors import SsdError

log = logging.getLogger(__name__)

_SIDE = 720  # pixels


@dataclass(frozen=True)
class Picture:
    uri: str
    window: np.ndarray  # the corners of the part that it shows, in the frame that the boxes refer to

    @property
    def ratio(self) -> float:
        width, height = self.window[2:] - self.window[:2]
        return round(float(width / height), 4)

    def place(self, box: Sequence[float]) -> list[float]:
        """Left, top, width and height, in percent and within the picture."""
        relative = (np.reshape(box, (2, 2)) - self.window[:2]) / (self.window[2:] - self.window[:2])
        corners = np.sort((100 * relative).clip(0, 100), axis=0)
        return np.concatenate([corners[0], corners[1] - corners[0]]).round(2).tolist()


def picture(split: Split | None, index: int, window: np.ndarray | None = None, side: int = _SIDE) -> Picture | None:
    """An image of the split, or that part of it. None if it is not at hand, which is no reason to lose the page."""
    if split is None or index >= len(split):
        return None
    frame = split.sizes[index]
    window = np.array([0, 0, *frame]) if window is None else window
    extent = (window[2:] - window[:2]).clip(min=1)
    try:
        image = PIL.Image.fromarray(load_image(split, index, tuple((side * frame / extent.max()).clip(min=1))))
    except SsdError as error:
        log.warning("the page goes without a picture: %s", error)
        return None
    part = (window * np.tile(image.size / frame, 2)).clip(0, image.size * 2)
    largest_zoom = 1 if (extent == frame).all() else 4
    size = (extent * min(side / extent.max(), largest_zoom)).round().clip(min=1).astype(int)
    encoded = io.BytesIO()
    image.resize(tuple(size.tolist()), box=tuple(part.tolist())).save(encoded, "JPEG", quality=80)
    return Picture(f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}", window)
