"""Augmented training samples. Each depends only on its image and its seed, never on who loads it."""

import logging
from collections.abc import Sequence
from itertools import compress

import numpy as np
import torch

from ssd.core.structures import Split
from ssd.data.augmentation import Augmentation, Sample
from ssd.data.handedness import handed_classes
from ssd.data.image_cache import ImageCache
from ssd.data.images import load_image
from ssd.data.transforms.plan import Plan, Size
from ssd.data.transforms.render import render
from ssd.errors import SsdError

log = logging.getLogger(__name__)


class Samples:
    def __init__(self, split: Split, augmentation: Augmentation, cache_mb: int = 0) -> None:
        """`split` must have clean boxes. If all its images fit in `cache_mb`, they are decoded once, now."""
        self.split, self.augmentation = split, augmentation
        self.handed = handed_classes(split) if augmentation.spares_handed else np.zeros(len(split.classes), bool)
        if self.handed.any():
            names = ", ".join(compress(split.classes, self.handed))
            log.info("Images of these classes are not flipped, since a mirror would confuse them: %s", names)
        sizes = np.minimum(split.sizes, augmentation.largest_needed_size()).astype(np.int64)
        fits = sizes.prod(axis=1).sum() * 3 <= cache_mb * 2**20
        self.cache = ImageCache.for_this_machine(split, sizes) if fits else None

    def draw(self, index: int, seed: Sequence[int], share_done: float = 0.0) -> Sample:
        """`share_done` is how far the run has got, from 0 to 1."""
        rng = np.random.default_rng(seed)
        width, height = self.augmentation.size
        canvas = np.empty((height, width, 3), np.uint8)
        boxes, labels = [], []
        for number, (left, top, right, bottom) in enumerate(self.augmentation.tiles(share_done, rng)):
            tile_size = (right - left, bottom - top)
            part = self._partner(index, tile_size, rng) if number else self._part(index, tile_size, rng)
            canvas[top:bottom, left:right] = part[0]
            boxes.append(np.add(part[1], [left, top, left, top]))
            labels.append(part[2])
        return self.augmentation.finish((canvas, np.concatenate(boxes), np.concatenate(labels)), rng)

    def _part(self, index: int, tile_size: Size, rng: np.random.Generator) -> Sample:
        rows = self.split.rows(index)
        width, height = self.split.sizes[index].tolist()
        plan = Plan.start((width, height), self.split.boxes[rows], self.handed[self.split.labels[rows]].any())
        self.augmentation.plan(plan, rng, tile_size)
        image = self.cache.get(index) if self.cache else None
        if image is None:
            image = load_image(self.split, index, plan.needed_size())
        pixels = render(torch.from_numpy(image).permute(2, 0, 1), plan)
        return pixels.permute(1, 2, 0).numpy(), plan.boxes, self.split.labels[rows][plan.kept]

    def _partner(self, index: int, tile_size: Size, rng: np.random.Generator) -> Sample:
        """A tile of any image, to go beside image `index`."""
        try:
            return self._part(int(rng.integers(len(self.split))), tile_size, rng)
        except SsdError:  # that image is named and counted when its own turn comes
            return self._part(index, tile_size, rng)
