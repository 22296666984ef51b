"""A validation split for data that comes without one."""

import hashlib
from collections import Counter
from dataclasses import replace

import numpy as np

from ssd.core.structures import Split
from ssd.data.layouts.tree import fold, stem_of
from ssd.errors import SsdError


def hold_out(pool: Split, fraction: float, seed: int) -> tuple[Split, Split]:
    """(train, val). Each image's side follows from a seeded hash of its own name.

    So it stays on that side when the folder is moved or converted, and when other images come or go.
    """
    if len(pool) < 2:
        raise SsdError(f"the data has no validation split, and {len(pool)} image is too few to hold one out")
    paths = [pool.path(index).as_posix() for index in range(len(pool))]
    seen: Counter[str] = Counter()
    draws = np.empty(len(pool))
    for index, stem in enumerate(fold(stem_of(path)) for path in paths):
        key = f"{seed}/{stem}/{seen[stem]}".encode(errors="surrogateescape")
        draws[index] = int.from_bytes(hashlib.sha256(key).digest()[:8]) / 2**64
        seen[stem] += 1
    held = draws < fraction
    held[draws.argmin()], held[draws.argmax()] = True, False  # neither side is ever empty

    held_paths = {paths[index] for index in np.flatnonzero(held)}

    def side(name: str, is_held: bool) -> Split:
        problems = tuple(problem for problem in pool.problems if (problem.file in held_paths) == is_held)
        return replace(pool.subset(np.flatnonzero(held == is_held)), name=name, problems=problems)

    return side("train", False), side("val", True)
