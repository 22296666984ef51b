"""`suspects.html`: a crop around each probable label mistake."""

from collections import Counter
from pathlib import Path

import numpy as np

from ssd.core.structures import Split
from ssd.evaluation.suspects import Audit, Suspect
from ssd.report.page import write_page
from ssd.report.pictures import Picture, picture

_CONTEXT = 1.8  # a crop's side, over that of the boxes in it
_MIN_SHARE = 0.15  # of the image's shorter side, so that a tiny box is seen in its place
_SIDE = 360  # pixels


def write_suspects_page(path: Path, audit: Audit, split: Split, shown: int) -> Path:
    cards = [(suspect, _crop(split, suspect), _other_labels(split, suspect)) for suspect in audit.suspects[:shown]]
    counts = Counter(suspect.kind for suspect in audit.suspects)
    return write_page(path, "suspects.html", audit=audit, cards=cards, counts=counts)


def _crop(split: Split, suspect: Suspect) -> Picture | None:
    """A square where the image allows, around the suspect's boxes."""
    frame = split.sizes[suspect.image]
    boxes = np.array([box for box in (suspect.label_box, suspect.model_box) if box]).reshape(-1, 2).clip(0, frame)
    low, high = boxes.min(axis=0), boxes.max(axis=0)
    size = np.minimum(max(_CONTEXT * (high - low).max(), _MIN_SHARE * frame.min(), 1), frame)
    corner = ((low + high - size) / 2).clip(0, frame - size)
    return picture(split, suspect.image, np.concatenate([corner, corner + size]), _SIDE)


def _other_labels(split: Split, suspect: Suspect) -> list[list[float]]:
    boxes = np.nan_to_num(split.boxes[split.rows(suspect.image)]).round(2).tolist()
    return [box for box in boxes if tuple(box) != suspect.label_box]
