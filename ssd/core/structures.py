"""What every reader produces. NumPy only."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class Problem:
    """A bad record in a data set."""

    kind: str
    file: str
    detail: str


class Decoding(NamedTuple):
    """The choices that an image file leaves open."""

    exif: str = "auto"  # `data.exif`
    bit_depth: int | None = None  # of the values in a 16-bit file; None follows the image's largest


@dataclass(frozen=True, eq=False)
class Split:
    """N images and their M boxes in flat arrays, which loader workers share without copying.

    Boxes stand as annotated, so that scoring sees what pycocotools would; training cleans them.
    """

    name: str
    classes: tuple[str, ...]
    category_ids: tuple[int | str, ...]  # the data set's own id for each class
    paths: np.ndarray  # bytes N, in the file system's encoding, with forward slashes
    image_ids: np.ndarray  # N, the data set's own: int64 where all fit, else objects
    sizes: np.ndarray  # int32 N x 2, (width, height) of the frame that the boxes refer to
    offsets: np.ndarray  # int64 N + 1: image i owns box rows offsets[i]:offsets[i + 1]
    boxes: np.ndarray  # float64 M x 4, corners in pixels
    labels: np.ndarray  # int64 M, 0-based into `classes`
    areas: np.ndarray  # float64 M, for COCO's size ranges
    crowd: np.ndarray  # bool M, COCO's iscrowd
    difficult: np.ndarray  # bool M, VOC's flag: trained on, ignored in scoring
    problems: tuple[Problem, ...] = ()
    synthetic: bool = False
    positions: np.ndarray | None = None  # int64 N, in the annotations' own list; the images here are sorted by path
    label_files: tuple[str, ...] = ()  # every annotation file, list and class list that was read for it
    decoding: Decoding = Decoding()  # noqa: RUF009 (a tuple)

    def __len__(self) -> int:
        return len(self.paths)

    def path(self, index: int) -> Path:
        return Path(os.fsdecode(self.paths[index]))

    def path_names(self) -> list[str]:
        return [os.fsdecode(path) for path in self.paths.tolist()]

    def rows(self, index: int) -> slice:
        return slice(self.offsets[index], self.offsets[index + 1])

    def box_images(self) -> np.ndarray:
        """The index of the image that owns each box."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    def most_objects(self, of_one_class: bool = False) -> int:
        """In any one image."""
        groups = self.box_images() * len(self.classes) + self.labels * of_one_class
        return int(np.unique(groups, return_counts=True)[1].max(initial=0))

    def subset(self, indices: np.ndarray | range | list[int]) -> "Split":
        """These images, in this order."""
        indices = np.asarray(indices, dtype=np.int64)
        counts = np.diff(self.offsets)[indices]
        offsets = _offsets(counts)
        rows = np.repeat(self.offsets[indices] - offsets[:-1], counts) + np.arange(offsets[-1])
        return replace(
            self.with_rows(rows, offsets),
            paths=self.paths[indices],
            image_ids=self.image_ids[indices],
            sizes=self.sizes[indices],
            positions=None if self.positions is None else self.positions[indices],
        )

    def as_listed(self) -> "Split":
        """In the annotations' own order, by which MLPerf's tools number images."""
        return self if self.positions is None else self.subset(np.argsort(self.positions))

    def keep_boxes(self, keep: np.ndarray) -> "Split":
        """The same images with only the boxes where `keep` is true."""
        return self.with_rows(keep, _offsets(np.bincount(self.box_images()[keep], minlength=len(self))))

    def with_clean_boxes(self) -> "Split":
        """Boxes clipped to their image, without those that are non-finite, reversed or then empty."""
        boxes = self.boxes.clip(0, np.tile(self.sizes[self.box_images()], 2))
        usable = np.isfinite(self.boxes).all(axis=1) & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        return replace(self, boxes=boxes).keep_boxes(usable)

    def with_rows(self, rows: np.ndarray, offsets: np.ndarray) -> "Split":
        """The same images with these rows of boxes, which `offsets` shares out among them."""
        return replace(
            self,
            offsets=offsets,
            boxes=self.boxes[rows],
            labels=self.labels[rows],
            areas=self.areas[rows],
            crowd=self.crowd[rows],
            difficult=self.difficult[rows],
        )


def _offsets(counts: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)
