"""Cutting large training photos into tiles, once, so that a step decodes only what it uses."""

import os
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from ssd.core.detections import Image
from ssd.core.overlap import areas
from ssd.core.spec import TILE_OVERLAP
from ssd.core.structures import Decoding, Split
from ssd.core.tiling import Window, view, windows
from ssd.data.images import Size, image_size, load_image
from ssd.errors import SsdError
from ssd.system.files import write_bytes
from ssd.system.prefetch import thread_pool
from ssd.system.progress import progress

_MIN_VISIBLE = 0.25  # of a cut box, or of the tile that it fills, for it to keep its label
_MIN_SIDE_IN_WHOLE = 0.015  # of the photo's; a smaller object cannot be seen in the whole photo
_EMPTY_PER_OCCUPIED = 0.5  # most tiles are empty, and a few of them teach the background
_JPEG = (cv2.IMWRITE_JPEG_QUALITY, 97, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444)


def write_tiles(split: Split, tile: int, folder: Path) -> Split:
    """The views that prediction takes of each photo, as a split of their own. `split` must have clean boxes.

    It depends only on `split` and `tile`, and files that `folder` already holds are kept.
    """
    split, rng = _in_real_pixels(split), np.random.default_rng(0)
    chosen = [_choose(split, index, tile, rng) for index in range(len(split))]
    with thread_pool() as pool:
        written = pool.map(lambda index: _write(split, index, list(chosen[index]), tile, folder), range(len(split)))
        files = list(progress(written, "cutting tiles", len(split)))
    owners, paths, frames, rows, boxes = [], [], [], [], []
    for index, views in enumerate(chosen):
        for file, (window, own_rows) in zip(files[index], views.items(), strict=False):  # none, if it is unreadable
            owners.append(index)
            paths.append(os.fsencode(file.as_posix()))
            frames.append((window[2] - window[0], window[3] - window[1]))
            rows.append(own_rows)
            boxes.append(_within(split.boxes[own_rows], window))
    if not any(map(len, rows)):
        raise SsdError("no training photo with a box can be read")
    offsets = np.cumsum([0, *map(len, rows)])
    return replace(
        split.with_rows(np.concatenate(rows), offsets),
        boxes=np.concatenate(boxes),
        paths=np.array(paths),
        image_ids=split.image_ids[owners],
        sizes=np.array(frames, np.int32),
        positions=None,
        decoding=Decoding(),
    )


def busiest_view(split: Split, index: int, tile: int | None) -> Image:
    """The image as a model sees it: whole, or for a tiled one, the tile with the most objects."""
    image = load_image(split, index)
    if tile is None:
        return image
    candidates = windows(image.shape[1], image.shape[0], tile, TILE_OVERLAP)
    boxes = split.boxes[split.rows(index)] * np.tile(image.shape[1::-1] / split.sizes[index], 2)
    busiest = max(candidates[1:] or candidates, key=lambda window: (areas(_within(boxes, window)) > 0).sum())
    return np.ascontiguousarray(view(image, busiest, tile))


def _in_real_pixels(split: Split) -> Split:
    """Rescale boxes that were drawn on a copy of another size. Prediction cuts its tiles from the real pixels."""

    def real_size(index: int) -> Size:
        width, height = split.sizes[index].tolist()
        try:
            return image_size(split.path(index), (width, height), split.decoding.exif)
        except SsdError:
            return width, height  # the check of the data has named it

    with thread_pool() as pool:
        sizes = np.array(list(pool.map(real_size, range(len(split)))), split.sizes.dtype)
    scales = np.tile(sizes / split.sizes, 2)[split.box_images()]
    return replace(split, sizes=sizes, boxes=(split.boxes * scales).astype(split.boxes.dtype))


def _choose(split: Split, index: int, tile: int, rng: np.random.Generator) -> dict[Window, np.ndarray]:
    """Each view to train on, with the rows of its boxes."""
    rows = np.arange(split.offsets[index], split.offsets[index + 1])
    boxes, (width, height) = split.boxes[rows], split.sizes[index].tolist()
    whole, *tiles = windows(width, height, tile, TILE_OVERLAP)
    if not tiles:
        return {whole: rows}
    views = {whole: rows[areas(boxes) >= _MIN_SIDE_IN_WHOLE**2 * width * height]}
    empty = []
    for window in tiles:
        visible = areas(_within(boxes, window))
        if (labelled := visible >= _MIN_VISIBLE * np.minimum(areas(boxes), tile * tile)).any():
            views[window] = rows[labelled]
        else:
            empty.append(window)
    for number in rng.permutation(len(empty))[: max(round(_EMPTY_PER_OCCUPIED * (len(views) - 1)), 1)]:
        views[empty[number]] = rows[:0]
    return views


def _within(boxes: np.ndarray, window: Window) -> np.ndarray:
    """Boxes cut to a window, and measured from its corner."""
    low, high = np.tile(window[:2], 2), np.tile(window[2:], 2)
    return boxes.clip(low, high) - low


def _write(split: Split, index: int, views: list[Window], tile: int, folder: Path) -> list[Path]:
    """Write the views of one photo. The files are named after it, so that a message about one leads to it."""
    files = [folder / f"{index}-{number}-{split.path(index).stem[:80]}.jpg" for number in range(len(views))]
    if all(file.is_file() for file in files):
        return files
    try:
        image = load_image(split, index)
    except SsdError:
        return []  # the check of the data has named it
    for file, window in zip(files, views, strict=True):
        _, encoded = cv2.imencode(".jpg", cv2.cvtColor(view(image, window, tile), cv2.COLOR_RGB2BGR), _JPEG)
        write_bytes(file, encoded.data, durable=False)
    return files
