"""Four images in one sample, which shows each object among other neighbours and fills sparse scenes."""

from dataclasses import dataclass

import numpy as np

from ssd.core.spec import Fraction
from ssd.data.transforms.plan import Plan, Rectangle, Size

_CROSSING_RANGE = (0.25, 0.75)  # where the four tiles meet, as a share of each side


@dataclass
class Mosaic:
    """Each tile is a window on an image that has been through the other planned steps, at the scale they gave it."""

    p: Fraction = 1.0
    until: Fraction = 0.85  # the share of the run after which samples are whole images, as they are in use
    min_visible: Fraction = 0.3  # a box with less of its area left is dropped

    def tiles(self, size: Size, share_done: float, rng: np.random.Generator) -> list[Rectangle]:
        """The four tiles of a canvas, or none if this sample is to be one image."""
        if share_done >= self.until or rng.random() >= self.p:
            return []
        width, height = size
        x, y = (rng.uniform(*_CROSSING_RANGE, 2) * size).astype(np.int64).tolist()
        return [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]

    def crop(self, plan: Plan, share: np.ndarray, rng: np.random.Generator) -> None:
        """Keep this `share` of the plan's (width, height), around one of its objects and off any padding."""
        size = np.maximum((share * plan.size).round(), 1)
        focus = plan.boxes[rng.integers(len(plan.boxes))] if len(plan.boxes) else plan.placed
        corner = focus[:2] + rng.random(2) * (focus[2:] - size - focus[:2])
        ends = plan.placed[:2], plan.placed[2:] - size
        corner = corner.clip(np.minimum(*ends), np.maximum(*ends)).round()
        left, top, width, height = np.concatenate([corner, size]).astype(np.int64).tolist()
        plan.reframe(left, top, width, height, self.min_visible)
