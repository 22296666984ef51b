"""Finding classes that are each other's mirror image, such as left and right turns, which a flip would mix up.

Each class is described by the mean of its objects' edges. Two classes are handed if a mirror reverses the difference
between their means. Names play no part.
"""

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from ssd.core.detections import Image
from ssd.core.structures import Split
from ssd.data.images import load_image
from ssd.errors import SsdError
from ssd.system.prefetch import thread_pool

_IMAGES_PER_CLASS, _MOST_IMAGES = 64, 4096  # sampled; each gives one object
_MIN_OBJECTS = 4
_SIDE, _CELLS, _DIRECTIONS = 32, 4, 8  # of a crop and of its histograms
_CONTEXT = 1.3  # times the box
_MIN_RATIO = 1.4  # classes that face both ways give 0.4 to 0.9


def handed_classes(split: Split) -> np.ndarray:
    """A flag for each class. `split` must have clean boxes."""
    handed = np.zeros(len(split.classes), bool)
    rows = _sample(split) if len(split.classes) > 1 else []
    owners = split.box_images()
    with thread_pool() as pool:
        found = list(pool.map(lambda row: _describe(split, owners[row], row), rows))
    if not rows:
        return handed
    labels, edges = split.labels[rows], np.array(found)  # objects x (plain, mirrored) x features
    present = np.unique(labels)
    plain, mirrored = np.array([edges[labels == label].mean(axis=0) for label in present]).swapaxes(0, 1)
    # The sum is what a mirror keeps, and the difference is what it reverses.
    kept, reversed_ = (cdist(part, part) for part in (plain + mirrored, plain - mirrored))
    handed[present] = (reversed_ > _MIN_RATIO * kept).any(axis=1)
    return handed


def _sample(split: Split) -> list[int]:
    """Rows of boxes: for each class with enough examples, one from each of some images."""
    rng, owners = np.random.default_rng(0), split.box_images()
    quota = max(min(_IMAGES_PER_CLASS, _MOST_IMAGES // len(split.classes)), _MIN_OBJECTS)
    chosen: list[int] = []
    for label in range(len(split.classes)):
        rows = rng.permutation(np.flatnonzero(split.labels == label))
        _, firsts = np.unique(owners[rows], return_index=True)
        if len(firsts) >= _MIN_OBJECTS:
            chosen += rows[np.sort(firsts)[:quota]].tolist()
    return chosen


def _describe(split: Split, index: int, row: int) -> np.ndarray:
    """An object's edges and its side of the photo, as they are and mirrored. Zero if it is unreadable."""
    box = split.boxes[row] / np.tile(split.sizes[index], 2)
    centre, size = (box[:2] + box[2:]) / 2, (box[2:] - box[:2]) * _CONTEXT
    try:
        image = load_image(split, index, tuple(np.ceil(_SIDE / size).tolist()))
    except SsdError:
        return np.zeros((2, _CELLS**2 * _DIRECTIONS + 1))
    pixels = np.array(image.shape[1::-1])
    patch = cv2.getRectSubPix(image, np.ceil(size * pixels).astype(int).tolist(), (centre * pixels - 0.5).tolist())
    crop = cv2.resize(patch, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    side = centre[0] - 0.5
    return np.array([[*_edges(crop), side], [*_edges(crop[:, ::-1]), -side]])


def _edges(crop: Image) -> np.ndarray:
    """A unit vector: for each cell of a grid, the strength of its edges in each direction."""
    down, across = np.gradient(crop.mean(axis=2))
    directions = np.arange(_DIRECTIONS) * np.pi / _DIRECTIONS
    likeness = np.cos(np.arctan2(down, across)[..., None] - directions) ** 8  # even, so dark on light is light on dark
    strengths = np.hypot(down, across)[..., None] * likeness
    cells = strengths.reshape(_CELLS, _SIDE // _CELLS, _CELLS, -1, _DIRECTIONS).sum(axis=(1, 3)).ravel()
    return cells / max(np.linalg.norm(cells), 1e-9)
