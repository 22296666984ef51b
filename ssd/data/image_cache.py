"""Decoded training images, held once for all the ranks and loader workers of a machine."""

from contextlib import suppress

import cv2
import numpy as np

from ssd.core.detections import Image
from ssd.core.structures import Split
from ssd.data.images import load_image
from ssd.data.shared_array import SharedArray
from ssd.errors import SsdError
from ssd.system import distributed
from ssd.system.prefetch import thread_pool
from ssd.system.progress import progress


class ImageCache:
    """One flat array that every copy of this object shares."""

    def __init__(self, split: Split, sizes: np.ndarray) -> None:
        """Decode each image now, at its (width, height) in `sizes`."""
        self.sizes = sizes
        self.offsets = np.concatenate([[0], np.cumsum(sizes.prod(axis=1) * 3)])
        self.pixels = SharedArray(int(self.offsets[-1]))
        with thread_pool() as pool:
            loaded = pool.map(lambda index: self._fill(split, index), range(len(split)))
            self.readable = np.array(list(progress(loaded, "decoding", len(split))))

    @classmethod
    def for_this_machine(cls, split: Split, sizes: np.ndarray) -> "ImageCache | None":
        """Every rank must call this, and the first of each machine decodes. None if the system has no room."""
        own = None
        if distributed.local_rank() == 0:
            with suppress(OSError):
                own = cls(split, sizes)
        copies = distributed.on_every_rank(lambda: own)
        return own or copies[distributed.rank() - distributed.local_rank()]

    def get(self, index: int) -> Image | None:
        return self._slot(index) if self.readable[index] else None

    def _slot(self, index: int) -> Image:
        return self.pixels.values[self.offsets[index] : self.offsets[index + 1]].reshape(*self.sizes[index, ::-1], 3)

    def _fill(self, split: Split, index: int) -> bool:
        width, height = self.sizes[index].tolist()
        try:
            image = load_image(split, index, (width, height))
            # Up to twofold, which is all that a JPEG's own reduction leaves, bilinear skips no pixel.
            method = cv2.INTER_AREA if image.shape[1] > 2 * width else cv2.INTER_LINEAR
            cv2.resize(image, (width, height), self._slot(index), interpolation=method)
        except SsdError:
            return False  # drawing it raises the error again, where it is counted
        return True
