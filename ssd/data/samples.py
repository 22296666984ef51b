"""Augmented training samples. Each depends only on its image and its seed, never on who loads it."""

from collections.abc import Sequence

import cv2
import numpy as np

from ssd.data.augmentation import Augmentation, Sample
from ssd.data.images import load_image
from ssd.data.transforms.plan import Plan
from ssd.errors import SsdError
from ssd.prefetch import thread_pool
from ssd.progress import progress
from ssd.structures import Image, Split


class Samples:
    def __init__(self, split: Split, augmentation: Augmentation, cache_mb: int = 0) -> None:
        """`split` must have clean boxes. If all its images fit in `cache_mb`, they are decoded once, now."""
        self.split, self.augmentation = split, augmentation
        sizes = np.minimum(split.sizes, augmentation.largest_needed_size()).astype(np.int64)
        fits = sizes.prod(axis=1).sum() * 3 <= cache_mb * 2**20
        self.cache = _ImageCache(split, sizes) if fits else None

    def draw(self, index: int, seed: Sequence[int]) -> Sample:
        rng = np.random.default_rng(seed)
        plan = self.plan(index, rng)
        image = self.cache.get(index) if self.cache else None
        if image is None:
            image = load_image(self.split, index, plan.needed_size())
        return self.augmentation.render(image, plan, self.split.labels[self.split.rows(index)], rng)

    def plan(self, index: int, rng: np.random.Generator) -> Plan:
        width, height = self.split.sizes[index].tolist()
        return self.augmentation.plan((width, height), self.split.boxes[self.split.rows(index)], rng)


class _ImageCache:
    """One flat array, so that forked workers share it."""

    def __init__(self, split: Split, sizes: np.ndarray) -> None:
        self.sizes = sizes
        self.offsets = np.concatenate([[0], np.cumsum(sizes.prod(axis=1) * 3)])
        self.pixels = np.empty(self.offsets[-1], dtype=np.uint8)
        with thread_pool() as pool:
            loaded = pool.map(lambda index: self._fill(split, index), range(len(split)))
            self.readable = np.array(list(progress(loaded, "decoding", len(split))))

    def get(self, index: int) -> Image | None:
        return self._slot(index) if self.readable[index] else None

    def _slot(self, index: int) -> Image:
        return self.pixels[self.offsets[index] : self.offsets[index + 1]].reshape(*self.sizes[index, ::-1], 3)

    def _fill(self, split: Split, index: int) -> bool:
        width, height = self.sizes[index].tolist()
        try:
            cv2.resize(load_image(split, index, (width, height)), (width, height), self._slot(index))
        except SsdError:
            return False  # drawing it raises the error again, where it is counted
        return True
