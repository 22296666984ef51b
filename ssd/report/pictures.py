"""Example images, small enough to embed. The page draws the boxes over them."""

import base64
import io
import logging
from dataclasses import dataclass

import numpy as np
import PIL.Image

from ssd.core.structures import Split
from ssd.data.images import load_image
from ssd.errors import SsdError
from ssd.evaluation.metrics import Example, Mark

log = logging.getLogger(__name__)

_SIDE = 720  # pixels


@dataclass(frozen=True)
class Picture:
    uri: str
    frame: tuple[int, int]  # the (width, height) that the boxes refer to

    def place(self, mark: Mark) -> list[float]:
        """Left, top, width and height, in percent and within the picture."""
        corners = np.sort((100 * np.reshape(mark.box, (2, 2)) / self.frame).clip(0, 100), axis=0)
        return np.concatenate([corners[0], corners[1] - corners[0]]).round(2).tolist()


def picture(split: Split | None, example: Example) -> Picture | None:
    """None where the image is not at hand, which is no reason to lose the rest of the report."""
    if split is None or example.index >= len(split):
        return None
    try:
        image = PIL.Image.fromarray(load_image(split, example.index, (_SIDE, _SIDE)))
    except SsdError as error:
        log.warning("the report goes without a picture: %s", error)
        return None
    image.thumbnail((_SIDE, _SIDE))
    image.save(jpeg := io.BytesIO(), "JPEG", quality=80)
    width, height = split.sizes[example.index].tolist()
    return Picture(f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}", (width, height))
