"""How far AP would move on another sample of images like these."""

import numpy as np

from ssd.evaluation.matching import IOU_THRESHOLDS, Matches, rows_by

_RECALL_LEVELS = np.linspace(0, 1, 101)
_BLOCK_CELLS = 2**21  # resamples x detections worked on at once, which bounds the memory


def ap_interval(matches: Matches, resamples: int, seed: int) -> tuple[float, float] | None:
    """The central 95% of AP over sets of images drawn with replacement."""
    count = len(matches.split)
    if resamples == 0 or count < 2:
        return None
    rng = np.random.default_rng(seed)
    draws = (np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(resamples))
    values = weighted_ap(matches, np.stack([draw.astype(np.int32) for draw in draws]))
    if np.isnan(values).all():
        return None
    low, high = np.nanquantile(values, [0.025, 0.975]).tolist()
    return low, high


def weighted_ap(matches: Matches, weights: np.ndarray) -> np.ndarray:
    """COCO AP for each row of `weights` (B x images), which says how often each image was drawn.

    A draw changes no match inside an image, so matching is not repeated. NaN where no box was drawn.
    """
    split = matches.split
    box_images = split.box_images()
    total, classes_drawn = np.zeros(len(weights)), np.zeros(len(weights))
    for label, rows in enumerate(rows_by(matches.found.labels, len(split.classes))):
        box_counts = weights[:, box_images[matches.wanted & (split.labels == label)]].sum(axis=1)
        classes_drawn += box_counts > 0
        hit, ignored, images = matches.hit[:, rows], matches.ignored[:, rows], matches.found.images[rows]
        step = max(1, _BLOCK_CELLS // max(1, len(rows)))
        for start in range(0, len(weights), step):
            block = slice(start, start + step)
            total[block] += _class_ap(weights[block].take(images, axis=1), hit, ignored, box_counts[block])
    return total / np.where(classes_drawn > 0, classes_drawn, np.nan)


def _class_ap(weights: np.ndarray, hit: np.ndarray, ignored: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """weights: B x D, best detection first. hit, ignored: T x D. boxes: B."""
    seen = weights.cumsum(axis=1, dtype=np.int32)
    area = np.zeros(len(weights))
    for hits, skipped in zip(map(np.flatnonzero, hit), map(np.flatnonzero, ignored), strict=True):
        # The curve only has corners at hits, which are few among the detections.
        true = weights.take(hits, axis=1).cumsum(axis=1)
        excused = np.pad(weights.take(skipped, axis=1).cumsum(axis=1), ((0, 0), (1, 0)))
        counted = seen.take(hits, axis=1) - excused.take(skipped.searchsorted(hits), axis=1)
        precision = np.maximum.accumulate((true / counted.clip(min=1))[:, ::-1], axis=1)[:, ::-1]
        levels_reached = _RECALL_LEVELS.searchsorted(true / boxes.clip(min=1)[:, None], side="right")
        area += (precision * np.diff(levels_reached, axis=1, prepend=0)).sum(axis=1)
    return area / (len(IOU_THRESHOLDS) * len(_RECALL_LEVELS))
