"""Default boxes: placing them on feature maps, and fitting their shapes to a data set."""

import numpy as np
import torch
from torch import Tensor

from ssd.boxes import corners
from ssd.models.detector import Grid

CELLS_PER_OBJECT = 4  # an object goes to the level where its side spans about this many cells
_MAX_FITTED_BOXES = 50_000


def tile(shapes: Tensor, grid: Grid, input_size: tuple[int, int]) -> Tensor:
    """Each (width, height) of `shapes` at the centre of every cell: (rows * columns * shapes) x 4."""
    ys, xs = ((torch.arange(cells) + 0.5) * side / cells for cells, side in zip(grid, input_size, strict=True))
    centres = torch.cartesian_prod(ys, xs).flip(1)
    return corners(centres[:, None], shapes[None]).flatten(0, 1)


def fit_shapes(sizes: np.ndarray, strides: list[int], per_level: int) -> list[list[list[float]]]:
    """(width, height) shapes for each stride, by k-means on the log sizes (M x 2, input pixels) it serves."""
    logs = np.log(sizes[:: len(sizes) // _MAX_FITTED_BOXES + 1].clip(min=2))
    natural = np.log(CELLS_PER_OBJECT * np.array(strides))
    levels = np.abs(logs.mean(axis=1, keepdims=True) - natural).argmin(axis=1)
    stretch = np.linspace(-0.35, 0.35, per_level) if per_level > 1 else np.zeros(1)
    shapes = []
    for level, side in enumerate(natural):
        prior = np.stack([side + stretch, side - stretch], axis=1)  # tall to wide
        shapes.append(np.exp(_k_means(logs[levels == level], prior)).round(1).tolist())
    return shapes


def _k_means(points: np.ndarray, prior: np.ndarray, prior_weight: int = 5) -> np.ndarray:
    """Each prior counts as a few points of its cluster, so that a level with few objects keeps sound shapes."""
    centres = prior
    for _ in range(20):
        nearest = np.square(points[:, None] - centres).sum(axis=2).argmin(axis=1)
        members = np.eye(len(prior))[nearest].T  # clusters x points
        centres = (members @ points + prior_weight * prior) / (members.sum(axis=1, keepdims=True) + prior_weight)
    return centres
