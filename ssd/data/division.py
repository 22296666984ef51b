"""Dividing a data set into training and validation images that have nothing in common."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ssd.config.data import DataSettings
from ssd.core.structures import Problem, Split
from ssd.data.families import frames_beside, relatives
from ssd.data.holdout import NEITHER, TRAIN, VAL, hold_out
from ssd.data.joining import joined
from ssd.data.likeness import Album

log = logging.getLogger(__name__)

Look = Callable[[Split], Album]

_OVERRIDE = "data.as_given=true keeps it"
_MOST_FOR_VAL, _MOST_FOR_TEST = 0.9, 0.5  # of train. With more in common, the split is train by another name


@dataclass(frozen=True)
class Division:
    train: Split
    val: Split
    held_out: bool  # whether any validation image was drawn from the training images


def divide(
    train: Split,
    drawable: np.ndarray,
    others: Mapping[str, Split],
    look: Look,
    roots: Sequence[Path],
    settings: DataSettings,
) -> Division:
    """`drawable` marks the training images of sets that have no validation split. `others` has val and test, if any."""
    val = others.get("val")
    if not settings.as_given:
        if "test" in others and (apart := _without_relatives(train, others["test"], look, _MOST_FOR_TEST)):
            train, drawable = apart[0], drawable[apart[1]]
        if val and (apart := _without_relatives(train, val, look, _MOST_FOR_VAL)):
            train, drawable = apart[0], drawable[apart[1]]
        elif val:
            reason = "nearly all training images are also in val, so the two are pooled and images are held out"
            notice = Problem("val_is_train", "val", f"{reason}; data.as_given=true keeps the splits")
            train = _pooled(train, val)
            train, val, drawable = replace(train, problems=(*train.problems, notice)), None, np.ones(len(train), bool)
    if val and not drawable.any():
        return Division(train, val if settings.as_given else _with_shared_video(train, val, look), held_out=False)

    sides = np.full(len(train), TRAIN)
    pool = train.subset(np.flatnonzero(drawable))
    sides[drawable] = hold_out(look(pool), roots, settings.val_fraction, settings.split_seed)
    log.info("No validation split: %d of %d images are held out", (sides == VAL).sum(), len(pool))
    division = by_sides(train, sides, "between_blocks", "left out: it is a frame close to the held-out ones")
    if not val:
        return division
    apart = None if settings.as_given else _without_relatives(division.train, division.val, look, _MOST_FOR_TEST)
    return Division(apart[0] if apart else division.train, joined([val, division.val], "val"), held_out=True)


def by_sides(pool: Split, sides: np.ndarray, kind: str, reason: str) -> Division:
    """Images on neither side get a problem of this `kind`."""
    paths = np.array(pool.path_names(), object)
    held = set(paths[sides == VAL])
    problems = [*pool.problems, *(Problem(kind, path, reason) for path in paths[sides == NEITHER])]

    def side(name: str, number: int) -> Split:
        own = tuple(problem for problem in problems if (problem.file in held) == (number == VAL))
        return replace(pool.subset(np.flatnonzero(sides == number)), name=name, problems=own)

    return Division(side("train", TRAIN), side("val", VAL), held_out=True)


def _with_shared_video(train: Split, val: Split, look: Look) -> Split:
    """`val`, with a notice if a given split deals one video's frames to both sides. Its near-copies have left train."""
    both = joined([replace(train, problems=()), replace(val, problems=())], "both")
    if count := frames_beside(look(both), np.arange(len(both)) >= len(train)):
        detail = (
            f"{count:,} of its images are frames next to training images, so its scores will be higher than on new "
            "videos; put all the images in one folder to have whole stretches held out"
        )
        return replace(val, problems=(*val.problems, Problem("shared_video", "val", detail)))
    return val


def _pooled(train: Split, val: Split) -> Split:
    return joined([train, val.subset(np.flatnonzero(~np.isin(val.paths, train.paths)))], "train")


def _without_relatives(train: Split, other: Split, look: Look, most: float) -> tuple[Split, np.ndarray] | None:
    """`train` without the images that `other` has too, and the indices that stay. None if over `most` would go."""
    both = joined([replace(train, problems=()), replace(other, problems=())], "both")
    found = relatives(look(both), np.arange(len(both)) >= len(train))
    if len(found) > most * len(train):
        return None
    paths = both.path_names()
    problems = [
        Problem(
            "duplicate_image",
            paths[image],
            f"left out, since {other.name} has {_which(paths, image, match)}; {_OVERRIDE}",
        )
        for image, match in found.items()
    ]
    kept = np.delete(np.arange(len(train)), list(found))
    return replace(train.subset(kept), problems=(*train.problems, *problems)), kept


def _which(paths: list[str], image: int, match: int) -> str:
    return "it too" if paths[image] == paths[match] else f"the same scene, as {paths[match].rpartition('/')[2]}"
