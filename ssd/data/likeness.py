"""How alike two images are, by their thumbnails and their boxes, and finding alike pairs without trying them all."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.fft import dctn
from scipy.spatial import cKDTree

from ssd.core.structures import Split
from ssd.data.survey import SIDE

# Differences between thumbnails, as root mean squares: in grey levels, and as shares of the images' own contrast.
_COPY_LEVELS, _COPY_SHARE = 3.0, 0.1
_NEAR_LEVELS, _NEAR_SHARE = 10.0, 0.25
_NEXT_LEVELS, _NEXT_SHARE = 25.0, 0.6
_ROUNDING = 0.5  # grey levels by which even flat copies differ
_COPY_PEAK = 12  # grey levels in any one cell
_SAME_OBJECTS = 0.6  # IoU of the cells that two images' boxes cover
_FREQUENCIES = 4  # a side, in the points that are searched
_NEIGHBOURS = 4
_SEARCH_SLACK = 2.0  # a neighbour may be missed for one that is up to this much further off, which keeps search fast
_CHUNK = 4096  # pairs compared at once


@dataclass(frozen=True, eq=False)
class Album:
    """A split's images, with their looks from `survey`."""

    split: Split
    looks: np.ndarray

    def alike_pairs(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """P x 2: images of `first`, each with some of `second` that are copies of it or all but the same."""
        first, second = (indices[self.looks["digest"][indices] != 0] for indices in (first, second))
        if not (len(first) and len(second)):
            return np.empty((0, 2), np.int64)
        second = second[np.unique(self._points[second], axis=0, return_index=True)[1]]  # equal points stall a tree
        _, found = cKDTree(self._points[second]).query(
            self._points[first], _NEIGHBOURS, eps=_SEARCH_SLACK, distance_upper_bound=_NEAR_LEVELS
        )
        rows, columns = np.nonzero(found < len(second))
        pairs = np.column_stack([first[rows], second[found[rows, columns]]])
        pairs = pairs[pairs[:, 0] != pairs[:, 1]]
        return pairs[np.concatenate([np.empty(0, bool), *map(self._are_alike, _chunks(pairs))])]

    def could_follow(self, pairs: np.ndarray) -> np.ndarray:
        """For each pair, whether one image could be the next frame after the other."""

        def test(chunk: np.ndarray) -> np.ndarray:
            first, second = self.looks[chunk[:, 0]], self.looks[chunk[:, 1]]
            grey, colour = (_rms(first[key], second[key]) for key in ("grey", "colour"))
            limit = np.minimum(_NEXT_SHARE * self._contrast[chunk].min(axis=1), _NEXT_LEVELS)
            return (np.maximum(grey, 2 * colour) <= limit) & (first["digest"] != 0)

        return np.concatenate([np.empty(0, bool), *map(test, _chunks(pairs))])

    def _are_alike(self, pairs: np.ndarray) -> np.ndarray:
        """A copy may be mirrored or turned, and labelled anew. Anything less alike must also have the same objects.

        That tells a neighbouring frame from another event before a fixed camera.
        """
        first, second = self.looks[pairs[:, 0]], self.looks[pairs[:, 1]]
        first_cells, second_cells = self._cells[pairs[:, 0]], self._cells[pairs[:, 1]]
        contrast = self._contrast[pairs].min(axis=1)
        shows_objects = self._shows_objects[pairs].all(axis=1)
        alike = first["digest"] == second["digest"]
        for turn in range(8):
            grey, colour, cells = (_turned(each, turn) for each in (second["grey"], second["colour"], second_cells))
            difference = np.maximum(_rms(first["grey"], grey), _rms(first["colour"], colour))
            limit = (_NEAR_SHARE * contrast).clip(0, _NEAR_LEVELS) if turn == 0 else 0
            is_near = difference <= limit
            rows = np.flatnonzero(
                is_near | (difference <= np.minimum(_COPY_SHARE * contrast + _ROUNDING, _COPY_LEVELS))
            )
            peak = np.abs(first["grey"][rows].astype(np.int16) - grey[rows]).max(axis=(1, 2), initial=0)
            is_copy = (difference[rows] <= np.minimum(_COPY_SHARE * contrast[rows], _COPY_LEVELS)) & (
                peak <= _COPY_PEAK
            )
            shared = (first_cells[rows] & cells[rows]).sum(axis=(1, 2))
            covered = (first_cells[rows] | cells[rows]).sum(axis=(1, 2))
            alike[rows] |= (shared >= _SAME_OBJECTS * covered) | (is_copy & shows_objects[rows])
        return alike

    @cached_property
    def _points(self) -> np.ndarray:
        """N x 18, in grey levels: coarse shapes, which no mirror or quarter turn changes, and the tint."""
        parts = (dctn(grey, axes=(1, 2), norm="ortho")[:, :_FREQUENCIES, :_FREQUENCIES] for grey in self._greys())
        shapes = np.abs(np.concatenate([part.copy() for part in parts])) / SIDE
        transposed = shapes.swapaxes(1, 2)
        ordered = np.where(
            np.tri(_FREQUENCIES, dtype=bool), np.maximum(shapes, transposed), np.minimum(shapes, transposed)
        )
        tint = np.diff(self.looks["colour"].mean(axis=(1, 2), dtype=np.float32), axis=1) / 2
        return np.hstack([ordered.reshape(len(shapes), -1), tint])

    @cached_property
    def _contrast(self) -> np.ndarray:
        """In grey levels, without any even slope of the light, which unrelated pictures of one rig share."""
        spectra = (dctn(grey, axes=(1, 2), norm="ortho").reshape(len(grey), -1) for grey in self._greys())
        return np.concatenate(
            [np.linalg.norm(np.delete(each, [0, 1, SIDE], axis=1), axis=1) / SIDE for each in spectra]
        )

    def _greys(self) -> Iterator[np.ndarray]:
        return (chunk.astype(np.float32) for chunk in _chunks(self.looks["grey"]))

    @cached_property
    def relative_boxes(self) -> np.ndarray:
        frames = np.tile(self.split.sizes[self.split.box_images()], 2).clip(min=1)
        return np.nan_to_num(self.split.boxes / frames).clip(0, 1)

    @cached_property
    def _cells(self) -> np.ndarray:
        """N x SIDE x SIDE: the cells of each thumbnail that a box touches."""
        low, high = np.floor(self.relative_boxes[:, :2] * SIDE), np.ceil(self.relative_boxes[:, 2:] * SIDE)
        (left, top), (right, bottom), images = low.T.astype(int), high.T.astype(int), self.split.box_images()
        corners = np.zeros((len(self.looks), SIDE + 1, SIDE + 1), np.int16)  # whose running sums count the boxes
        for rows, columns, sign in ((top, left, 1), (top, right, -1), (bottom, left, -1), (bottom, right, 1)):
            np.add.at(corners, (images, rows, columns), np.int16(sign))
        return corners.cumsum(axis=1, dtype=np.int16).cumsum(axis=2, dtype=np.int16)[:, :SIDE, :SIDE] > 0

    @cached_property
    def _shows_objects(self) -> np.ndarray:
        """For each image, whether every object of it is large enough to change its thumbnail."""
        areas = (self.relative_boxes[:, 2:] - self.relative_boxes[:, :2]).prod(axis=1)
        return np.bincount(self.split.box_images()[areas < 1 / SIDE**2], minlength=len(self.looks)) == 0


def _chunks(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + _CHUNK] for start in range(0, len(rows), _CHUNK)]


def _rms(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    differences = (first.astype(np.float32) - second).reshape(len(first), -1)
    return np.sqrt(np.einsum("ij,ij->i", differences, differences) / differences.shape[1])


def _turned(thumbnails: np.ndarray, turn: int) -> np.ndarray:
    """The eight ways to mirror and turn N x H x W, by number."""
    return np.rot90(thumbnails[:, ::-1] if turn >= 4 else thumbnails, turn % 4, axes=(1, 2))
