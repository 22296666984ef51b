"""Classes match by name: within a split, between splits and data sets, and between a model and its data."""

import itertools
import logging
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches

import numpy as np

from ssd.core.spec import ClassChoice
from ssd.core.structures import Problem, Split
from ssd.errors import SsdError

log = logging.getLogger(__name__)


def spelling_key(name: str) -> str:
    """One key for names that differ only in case, spaces or invisible marks. A single letter keeps its case."""
    visible = "".join(letter for letter in unicodedata.normalize("NFKC", name) if unicodedata.category(letter) != "Cf")
    text = " ".join(visible.split())
    return text if len(text) == 1 else text.casefold()


def renamed(split: Split, names: Mapping[str, str | None]) -> Split:
    """`split` with these classes renamed, merged, or for None dropped. A merged class has the id of its first."""
    new_names = [names.get(name, name) for name in split.classes]
    ids: dict[str, int | str] = {}
    for name, key in zip(new_names, split.category_ids, strict=True):
        if name is not None:
            ids.setdefault(name, key)
    label_of = {name: label for label, name in enumerate(ids)}
    labels = np.array([label_of.get(name, -1) for name in new_names], np.int64)[split.labels]  # type: ignore[arg-type]
    split = replace(split, classes=tuple(ids), category_ids=tuple(ids.values()), labels=labels)
    return split if labels.min(initial=0) >= 0 else split.keep_boxes(labels >= 0)


def with_one_spelling(split: Split, known: Sequence[str] = ()) -> Split:
    """Each class under its spelling in `known`, or else under the one that has the most boxes."""
    counts = boxes_per_class(split)
    spelling: dict[str, str] = {}
    for name in [*known, *sorted(counts, key=lambda name: -counts[name])]:
        spelling.setdefault(spelling_key(name), name)
    changes = {name: spelling[spelling_key(name)] for name in split.classes if name not in known}
    changes = {old: new for old, new in changes.items() if old != new}
    if not changes:
        return split
    notices = [Problem("class_spelling", old, f"{old!r} is taken as the class {new!r}") for old, new in changes.items()]
    return replace(renamed(split, changes), problems=(*split.problems, *notices))


def chosen(split: Split, choice: ClassChoice) -> Split:
    """`split` as `data.classes` has it. A list also orders the classes."""
    if isinstance(choice, dict):
        targets = {spelling_key(str(old)): None if new is None else str(new) for old, new in choice.items()}
        return renamed(split, {name: targets.get(spelling_key(name), name) for name in split.classes})
    kept = {spelling_key(str(name)): str(name) for name in choice}
    split = renamed(split, {name: kept.get(spelling_key(name)) for name in split.classes})
    return align(split, list(kept.values()))


def check_choice(choice: ClassChoice, classes: Iterable[str]) -> None:
    known = {spelling_key(name): name for name in classes}
    for name in map(str, choice):
        if spelling_key(name) not in known:
            near = [known[key] for key in get_close_matches(spelling_key(name), known, n=1)]
            hint = f"did you mean {near[0]!r}?" if near else f"it has {', '.join(list(known.values())[:20])}"
            raise SsdError(f"data.classes names {name!r}, which is no class of the data: {hint}")


def align(split: Split, classes: Sequence[str]) -> Split:
    """`split` with `classes` as its first labels, in that order, and its own category ids.

    Objects of any other class keep their boxes under later labels, so they count as misses, and are reported.
    """
    spelling = {spelling_key(name): name for name in classes}
    respelt = {name: spelling.get(spelling_key(name), name) for name in split.classes if name not in classes}
    if any(old != new for old, new in respelt.items()):
        split = with_one_spelling(split, classes)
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
    for name in names:
        if name not in own:
            own[name] = next(unused) if numbers else name
    return tuple(own[name] for name in names)
