"""Flips, crops, zooms and the resize."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ssd.core.overlap import areas
from ssd.core.spec import Count, Fraction
from ssd.data.transforms.paired import PlannedTransform
from ssd.data.transforms.plan import Plan

IMAGENET_GREY = (123, 117, 104)


@dataclass
class RandomHorizontalFlip(PlannedTransform):
    p: Fraction = 0.5

    def plan(self, plan: Plan, rng: np.random.Generator) -> None:
        if rng.random() < self.p:
            plan.mirror()


@dataclass
class SafeHorizontalFlip(RandomHorizontalFlip):
    """In training, it leaves alone any image with a class that a mirror would turn into another."""

    def plan(self, plan: Plan, rng: np.random.Generator) -> None:
        if not plan.handed:
            super().plan(plan, rng)


@dataclass
class Resize(PlannedTransform):
    """A bilinear stretch to (height, width)."""

    size: tuple[int, int]
    antialias: bool = True

    def plan(self, plan: Plan, rng: np.random.Generator) -> None:
        plan.resize((self.size[1], self.size[0]))
        plan.antialias = self.antialias


@dataclass
class RandomZoomOut(PlannedTransform):
    """Puts the image somewhere on a canvas whose sides are `side_range` times its own."""

    fill: tuple[int, int, int] = IMAGENET_GREY
    side_range: tuple[float, float] = (1.0, 4.0)
    p: Fraction = 0.5

    def plan(self, plan: Plan, rng: np.random.Generator) -> None:
        if rng.random() < self.p:
            plan.fill = self.fill
            plan.reframe(*_somewhere(plan, np.multiply(plan.size, rng.uniform(*self.side_range)), rng))


@dataclass
class RandomZoom(PlannedTransform):
    """Zooms in or out by a log-uniform factor, and stretches a little. It treats background images alike."""

    min_zoom: float = 0.7
    max_zoom: float = 1.5
    max_stretch: float = 1.2
    min_visible: Fraction = 0.3  # a box with less of its area left is dropped
    fill: tuple[int, int, int] = IMAGENET_GREY

    def plan(self, plan: Plan, rng: np.random.Generator) -> None:
        zoom = math.exp(rng.uniform(math.log(self.min_zoom), math.log(self.max_zoom)))
        stretch = self.max_stretch ** rng.uniform(-0.5, 0.5)
        left, top, width, height = _somewhere(plan, np.divide(plan.size, [zoom * stretch, zoom / stretch]), rng)
        plan.fill = self.fill
        plan.reframe(left, top, width, height, self.min_visible)


@dataclass
class RandomIoUCrop(PlannedTransform):
    """SSD's crop, keeping the boxes whose centres it holds.

    It draws a least overlap from `options` (1 leaves the image whole) and tries `trials` crops for it, else
    draws again. torchvision asks that `any` kept box overlap the crop so much, and MLPerf that `all` boxes do.
    """

    min_scale: Fraction = 0.3
    min_aspect_ratio: float = 0.5
    max_aspect_ratio: float = 2.0
    options: Sequence[float] = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)
    trials: Count = 40
    rule: Literal["any", "all"] = "any"

    def __post_init__(self) -> None:
        self.max_zoom = 1 / self.min_scale

    def plan(self, plan: Plan, rng: np.random.Generator) -> None:
        for _ in range(100 if len(plan.boxes) else 0):  # bounded, since `options` may hold nothing reachable
            least = self.options[int(rng.integers(len(self.options)))]
            if least >= 1 or self._try(plan, least, rng):
                return

    def _try(self, plan: Plan, least: float, rng: np.random.Generator) -> bool:
        """All trials at once, as trials x boxes."""
        scales = rng.uniform(self.min_scale, 1, (self.trials, 2))
        sizes = np.maximum((scales * plan.size).astype(np.int64), 1)
        low = (rng.random((self.trials, 2)) * (plan.size - sizes)).astype(np.int64)[:, None]
        high = low + sizes[:, None]
        # MLPerf limits the aspect ratio in relative units, torchvision in pixels.
        ratios = np.divide(*(scales if self.rule == "all" else sizes).T)
        centres = (plan.boxes[:, :2] + plan.boxes[:, 2:]) / 2
        inside = ((low < centres) & (centres < high)).all(axis=2)
        shared = (np.minimum(high, plan.boxes[:, 2:]) - np.maximum(low, plan.boxes[:, :2])).clip(min=0).prod(axis=2)
        enough = shared >= least * (sizes.prod(axis=1, keepdims=True) + areas(plan.boxes) - shared)
        good = enough.all(axis=1) & inside.any(axis=1) if self.rule == "all" else (enough & inside).any(axis=1)
        good &= (self.min_aspect_ratio <= ratios) & (ratios <= self.max_aspect_ratio)
        if not good.any():
            return False
        first = good.argmax()
        plan.keep(inside[first])
        plan.reframe(*low[first, 0].tolist(), *sizes[first].tolist())
        return True


def _somewhere(plan: Plan, size: np.ndarray, rng: np.random.Generator) -> tuple[int, int, int, int]:
    """(left, top, width, height) of a frame that, on each axis, lies within the canvas or contains it."""
    size = np.maximum(size.astype(np.int64), 1)
    left, top = (rng.random(2) * (plan.size - size)).astype(np.int64).tolist()
    return left, top, int(size[0]), int(size[1])
