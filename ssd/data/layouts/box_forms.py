"""Four numbers in a COCO `bbox` that are not the (x, y, width, height) in pixels that COCO means."""

from pathlib import Path

import numpy as np

from ssd.config.data import BoxForm
from ssd.errors import SsdError

_NAMES = {"xywh": "(x, y, width, height)", "xyxy": "corners", "cxcywh": "centres and sizes"}
_SLACK = 0.02  # of the image, by which a sound box may stick out
_MIN_MISFITS = 0.1  # the share of boxes that must stick out before another form is suspected


def to_xywh(boxes: np.ndarray, frames: np.ndarray, form: BoxForm | str) -> np.ndarray:
    """M x 4 boxes in `form`, in images of M x 2 `frames`, as (x, y, width, height) in pixels."""
    first, second = np.hsplit(boxes * np.tile(frames, 2) if form.endswith("n") else boxes, 2)
    if form.startswith("xyxy"):
        return np.hstack([first, second - first])
    return np.hstack([first - second / 2 if form.startswith("cxcy") else first, second])


def check_form(boxes: np.ndarray, frames: np.ndarray, source: Path) -> None:
    """Refuse boxes that are fractions, or that fit their images only when they are read in another way."""
    known = np.isfinite(boxes).all(axis=1) & (frames > 2).all(axis=1) & boxes.any(axis=1)
    boxes, frames = boxes[known], frames[known]
    if not len(boxes):
        return
    suffix = "n" if np.mean(boxes.max(axis=1) <= 1 + _SLACK) > 0.9 else ""
    misfits = {form: _misfit_share(to_xywh(boxes, frames, form + suffix), frames) for form in _NAMES}
    form = min(misfits, key=misfits.__getitem__)
    if not (misfits["xywh"] >= _MIN_MISFITS and misfits[form] <= misfits["xywh"] / 10):
        form = "xywh"
    if form + suffix != "xywh":
        looks = f"{_NAMES[form]} as fractions of the image" if suffix else _NAMES[form]
        raise SsdError(
            f"the boxes in {source} look like {looks}, and not like (x, y, width, height) in pixels. "
            f"data.coco_boxes={form}{suffix} reads them so, and data.coco_boxes=xywh as they stand"
        )


def _misfit_share(xywh: np.ndarray, frames: np.ndarray) -> float:
    low, size = np.hsplit(xywh, 2)
    inside = (size > 0) & (low >= -_SLACK * frames) & (low + size <= (1 + _SLACK) * frames)
    return 1 - float(inside.all(axis=1).mean())
