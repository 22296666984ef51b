"""`Detections`: what every runtime returns. NumPy only, until it is drawn."""

import io
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ssd.errors import SsdError

if TYPE_CHECKING:
    import PIL.Image

Image = np.ndarray  # uint8 RGB, H x W x 3

_NOTEBOOK_SIDE = 960  # pixels


@dataclass(frozen=True, repr=False)
class Detections:
    """The objects found in one image, best first. Index it, slice it or mask it as you would its arrays."""

    boxes: np.ndarray  # float32 D x 4, corners (x1, y1, x2, y2) in source pixels
    scores: np.ndarray  # float32 D
    labels: np.ndarray  # int64 D, 0-based into `classes`
    classes: tuple[str, ...] = ()
    file: str | None = None  # of the image or video, if it came from one
    frame: int | None = None  # of a video or stream, from 0
    read_image: Callable[[], Image] | None = field(default=None, compare=False)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Any) -> "Detections":
        try:
            kept = np.atleast_1d(np.arange(len(self))[rows])
            if kept.ndim > 1:
                raise IndexError("they have one axis")
        except IndexError as error:
            if isinstance(rows, int | np.integer):
                raise
            raise SsdError(f"{len(self)} detections are indexed by numbers, a slice or a mask: {error}") from error
        return replace(self, boxes=self.boxes[kept], scores=self.scores[kept], labels=self.labels[kept])

    def __iter__(self) -> Iterator["Detections"]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {name}" for name, count in Counter(self.names.tolist()).most_common())
        return f"<Detections: {counts or 'none'}>"

    @property
    def names(self) -> np.ndarray:
        """Each detection's class name, so that `found[found.names == "cat"]` works."""
        return np.array(self.classes, str)[self.labels] if self.classes else self.labels.astype(str)

    @property
    def image(self) -> Image:
        if self.read_image is None:
            raise SsdError("these detections have not kept their image, which came from an iterator: pass it as image=")
        return self.read_image()

    def above(self, min_score: float) -> "Detections":
        return self[self.scores >= min_score]

    def records(self) -> list[dict[str, Any]]:
        """Plain data, for JSON or a data frame."""
        columns = self.boxes.astype(float).round(2), self.scores.astype(float).round(5), self.labels, self.names
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return [{"box": box, "score": score, "label": label, "name": name} for box, score, label, name in rows]

    def crops(self, image: Image | None = None) -> list[Image]:
        """A copy of the pixels in each box."""
        pixels = self._pixels(image)
        limits = np.array(pixels.shape[1::-1])
        low = np.floor(self.boxes[:, :2]).clip(0, limits - 1).astype(int)
        high = np.maximum(np.ceil(self.boxes[:, 2:]).clip(0, limits).astype(int), low + 1)
        return [pixels[top:bottom, left:right].copy() for left, top, right, bottom in np.hstack([low, high])]

    def draw(self, image: Image | None = None, max_side: int | None = None) -> "PIL.Image.Image":
        """A copy of the image, with each box outlined and named."""
        from ssd.core.drawing import draw_boxes

        if max_side is not None and max_side < 1:
            raise SsdError(f"max_side is a number of pixels, not {max_side}")
        classes = self.classes or tuple(map(str, range(self.labels.max(initial=0) + 1)))
        return draw_boxes(self._pixels(image), self.boxes, self.labels, classes, self.scores, max_side)

    def _repr_jpeg_(self) -> bytes | None:
        """A notebook shows this."""
        if self.read_image is None:
            return None
        picture = io.BytesIO()
        self.draw(max_side=_NOTEBOOK_SIDE).save(picture, "JPEG", quality=90)
        return picture.getvalue()

    def _pixels(self, image: Image | None) -> Image:
        pixels = self.image if image is None else np.asarray(image)
        if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3:
            raise SsdError(f"an image array is uint8 RGB, H x W x 3, not {pixels.dtype} {pixels.shape}")
        return pixels
