"""Classes match by name, between splits and between a model and a data set."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ssd.core.structures import Problem, Split

log = logging.getLogger(__name__)


def align(split: Split, classes: Sequence[str]) -> Split:
    """`split` with `classes` as its first labels, in that order, and its own category ids.

    Objects of any other class keep their boxes under later labels, so they count as misses, and are reported.
    """
    counts = boxes_per_class(split)
    unknown = [name for name, count in counts.items() if count and name not in classes]
    names = (*classes, *unknown)
    label_of = {name: label for label, name in enumerate(names)}
    relabel = np.array([label_of.get(name, -1) for name in split.classes], dtype=np.int64)

    reports = [
        Problem("unknown_class", split.name, f"{name!r} ({counts[name]} boxes) is not a class that was trained")
        for name in unknown
    ]
    if any(report not in split.problems for report in reports):
        log.warning("%s has classes that were not trained, and they score 0: %s", split.name, ", ".join(unknown))
    return replace(
        split,
        classes=names,
        category_ids=_category_ids(split, names),
        labels=relabel[split.labels],
        problems=(*(problem for problem in split.problems if problem.kind != "unknown_class"), *reports),
    )


def boxes_per_class(split: Split) -> dict[str, int]:
    counts = np.bincount(split.labels, minlength=len(split.classes))
    return dict(zip(split.classes, counts.tolist(), strict=True))


def _category_ids(split: Split, names: Sequence[str]) -> tuple[int | str, ...]:
    """The split's own id for each name, or for a class that it lacks, one that it does not use."""
    own = dict(zip(split.classes, split.category_ids, strict=True))
    numbers = [key for key in split.category_ids if isinstance(key, int)]
    unused = itertools.count(max(numbers, default=0) + 1)
    return tuple(own[name] if name in own else next(unused) if numbers else name for name in names)
