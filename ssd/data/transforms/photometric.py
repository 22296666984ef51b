"""Random colour changes. They act on the visible part of the image, after it is resized."""

from dataclasses import dataclass

import numpy as np

from ssd.core.spec import Fraction
from ssd.data.transforms.paired import PlannedTransform
from ssd.data.transforms.plan import Plan

Range = tuple[float, float]


@dataclass
class ColorJitter(PlannedTransform):
    """All four adjustments, in a random order."""

    brightness: Range = (0.875, 1.125)
    contrast: Range = (0.5, 1.5)
    saturation: Range = (0.5, 1.5)
    hue: Range = (-0.05, 0.05)

    def plan(self, plan: Plan, rng: np.random.Generator) -> None:
        for name in rng.permutation(["brightness", "contrast", "saturation", "hue"]).tolist():
            plan.colour.append((name, rng.uniform(*getattr(self, name))))


@dataclass
class RandomPhotometricDistort(ColorJitter):
    """SSD's distortion: each adjustment with probability `p`, and contrast either early or late."""

    shuffle_channels: bool = True
    p: Fraction = 0.5

    def plan(self, plan: Plan, rng: np.random.Generator) -> None:
        names = ["brightness", "saturation", "hue"]
        names.insert(1 if rng.random() < 0.5 else 3, "contrast")
        for name in names:
            if rng.random() < self.p:
                plan.colour.append((name, rng.uniform(*getattr(self, name))))
        if self.shuffle_channels and rng.random() < self.p:
            plan.colour.append(("channels", rng.permutation(3).tolist()))
