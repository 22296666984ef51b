"""A validation split for data that comes without one. A family of images is never on both sides."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ssd.core.structures import Split
from ssd.data.families import copies, families, natural_order, photo_name
from ssd.data.likeness import Album
from ssd.data.tree import fold, split_named, stem_of
from ssd.errors import SsdError

TRAIN, VAL, NEITHER = 0, 1, 2

_PLAIN_FOLDERS = ("images", "image", "img", "imgs", "jpegimages", "image_2", "data", "obj")  # they tell no image apart
_MIN_FRAMES = 10  # a shorter family is never cut
_FRAMES_PER_BLOCK, _MAX_BLOCKS = 25, 4
_MAX_GAP = 10  # frames left out on each side of a block


def hold_out(album: Album, roots: Sequence[Path], fraction: float, seed: int) -> np.ndarray:
    """Each image's side. A family's follows from a seeded hash of its first name, so other images do not move it."""
    pool = album.split
    _require_two(pool)
    photos = copies(album)
    family = families(album, photos)
    sides = np.full(len(pool), TRAIN)
    whole = np.ones(len(pool), bool)
    for members in _long_videos(pool, family, photos):
        sides[members] = _blocks(pool, members, photos, fraction, seed)
        whole[members] = False
    if whole.all():  # with one family, the next best is to keep each photo on one side
        family = next(groups for groups in (family, photos, np.arange(len(pool))) if groups.max() > 0)
    names = _names(pool, roots)
    first_name: dict[int, str] = {}
    for index in sorted(np.flatnonzero(whole).tolist(), key=names.__getitem__):
        first_name.setdefault(family[index], names[index])
    draws = {number: _draw(f"{seed}/{name}/0") for number, name in first_name.items()}
    held = _held_families(draws, np.bincount(family), int((sides == VAL).sum()), len(pool), fraction)
    sides[whole & np.isin(family, held)] = VAL
    return sides


def held_out_by_name(pool: Split, fraction: float, seed: int) -> np.ndarray:
    """Whether version 0.1 held each image out. Its models do not remember, and must be scored on the same images."""
    _require_two(pool)
    seen: Counter[str] = Counter()
    draws = np.empty(len(pool))
    for index, path in enumerate(pool.path_names()):
        stem = fold(stem_of(path))
        draws[index] = _draw(f"{seed}/{stem}/{seen[stem]}")
        seen[stem] += 1
    held = draws < fraction
    held[draws.argmin()], held[draws.argmax()] = True, False
    return held


def _require_two(pool: Split) -> None:
    if len(pool) < 2:
        raise SsdError(f"the data has no validation split, and {len(pool)} image is too few to hold one out")


def _draw(key: str) -> float:
    return int.from_bytes(hashlib.sha256(key.encode(errors="surrogateescape")).digest()[:8]) / 2**64


def _names(pool: Split, roots: Sequence[Path]) -> list[str]:
    """Each photo's name, after those of its folders that mean something. Moving or converting a set keeps them."""
    prefixes: dict[str, str] = {}
    names = []
    for path in pool.path_names():
        folder = path.rpartition("/")[0]
        if folder not in prefixes:
            root = next((root for root in roots if Path(folder).is_relative_to(root)), Path(folder))
            parts = map(fold, Path(folder).relative_to(root).parts)
            prefixes[folder] = "".join(
                f"{part}/" for part in parts if not (part in _PLAIN_FOLDERS or split_named(part))
            )
        names.append(prefixes[folder] + photo_name(path))
    return names


def _held_families(draws: dict[int, float], sizes: np.ndarray, held: int, images: int, fraction: float) -> list[int]:
    """Those drawn under `fraction`. With few families, that alone could leave a side nearly empty."""
    least, most = max(fraction * images / 4, 1), max(2 * fraction, 0.5) * images
    chosen: list[int] = []
    by_draw = sorted(draws, key=draws.__getitem__)
    for number in by_draw:
        fits = held + sizes[number] < images and (sizes[number] == 1 or held + sizes[number] <= most)
        if fits and (draws[number] < fraction or held < least):
            chosen.append(number)
            held += sizes[number]
    return chosen if held else [min(by_draw, key=sizes.__getitem__)]


def _long_videos(pool: Split, family: np.ndarray, photos: np.ndarray) -> list[np.ndarray]:
    """The images of each family that has most of the set, or most of a class. Whole, it would starve one side."""
    shown = np.unique(np.column_stack([pool.box_images(), pool.labels]), axis=0)  # (image, class)
    shown = np.vstack([shown, np.column_stack([np.arange(len(pool)), np.full(len(pool), len(pool.classes))])])
    pairs, counts = np.unique(np.column_stack([family[shown[:, 0]], shown[:, 1]]), axis=0, return_counts=True)
    dominant = np.unique(pairs[(counts > np.bincount(shown[:, 1])[pairs[:, 1]] / 2) & (counts >= _MIN_FRAMES), 0])
    members = (np.flatnonzero(family == number) for number in dominant)
    return [each for each in members if len(np.unique(photos[each])) >= _MIN_FRAMES]


def _blocks(pool: Split, members: np.ndarray, photos: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """The sides of a video's frames: a few runs of them are held out, with a gap around each."""
    in_order = members[natural_order(pool.subset(members).path_names())]
    place = {photo: number for number, photo in enumerate(dict.fromkeys(photos[in_order].tolist()))}
    count = min(max(int(fraction * len(place) / _FRAMES_PER_BLOCK), 1), _MAX_BLOCKS)
    period = len(place) // count
    length = min(max(round(fraction * period), 1), period - 1)
    gap = min(length // 4, (period - length) // 4, _MAX_GAP)
    offset = int(_draw(str(seed)) * (period - length + 1))
    sides = np.full(len(place), TRAIN)
    starts = offset + period * np.arange(count)
    for start in starts:
        sides[max(start - gap, 0) : start + length + gap] = NEITHER
    for start in starts:
        sides[start : start + length] = VAL
    return sides[[place[photo] for photo in photos[members].tolist()]]
