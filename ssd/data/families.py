"""Families of images: copies, re-encodings, Roboflow's augmented siblings and neighbouring frames of a video."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import pairwise

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ssd.data.likeness import Album
from ssd.data.tree import fold, stem_of

_ROBOFLOW = re.compile(r"(.+?)(_(?:jpe?g|png|bmp|webp))*\.rf\.[0-9a-z]{6,}")
_MAX_SIBLINGS = 50  # Roboflow makes no more of one photo, so a commoner name, such as `image`, belongs to many
_SAYS_VIDEO = re.compile(r"frame|(?<![a-z])(mp4|mov|avi|mkv)(?![a-z])")


def source_name(path: str) -> str | None:
    """The name of the photo that Roboflow made this image from: `a` for `a_jpg.rf.HASH.jpg`."""
    found = _ROBOFLOW.fullmatch(fold(stem_of(path))) if ".rf." in path else None
    return found[1] if found else None


def photo_name(path: str) -> str:
    return source_name(path) or fold(stem_of(path))


def copies(album: Album) -> np.ndarray:
    """A group number for each image. A group is one photo: by its path, its bytes or its Roboflow name."""
    paths = album.split.path_names()
    sources = list(map(source_name, paths))
    counts = Counter(sources)
    names = [source if counts[source] <= _MAX_SIBLINGS else None for source in sources]
    digests = [digest or None for digest in album.looks["digest"].tolist()]
    return _groups(len(paths), _pairs_with_one_key(paths), _pairs_with_one_key(names), _pairs_with_one_key(digests))


def families(album: Album, photos: np.ndarray) -> np.ndarray:
    """A family number for each image. `photos` is the result of `copies`."""
    everything = np.arange(len(photos))
    links = _pairs_with_one_key(photos.tolist()), album.alike_pairs(everything, everything), _frames_in_a_row(album)
    return _groups(len(photos), *links)


def relatives(album: Album, of: np.ndarray) -> dict[int, int]:
    """Each image outside the mask `of` that is a copy of one inside it, or all but the same, with that one.

    Only direct likeness counts. In a video, a chain of neighbours would reach every frame.
    """
    photos = copies(album)
    inside, outside = np.flatnonzero(of), np.flatnonzero(~of)
    match_of_photo = dict(zip(photos[inside].tolist(), inside.tolist(), strict=True))
    for image, match in album.alike_pairs(outside, inside).tolist():
        match_of_photo.setdefault(photos[image], match)
    return {image: match_of_photo[photos[image]] for image in outside.tolist() if photos[image] in match_of_photo}


def natural_order(paths: Sequence[str]) -> list[int]:
    """Indices by folder and name, with frame 9 before frame 10."""

    def key(index: int) -> tuple[str, str]:
        padded = re.sub(r"\d+", lambda digits: digits[0].zfill(20), photo_name(paths[index]))
        return paths[index].rpartition("/")[0], padded

    return sorted(range(len(paths)), key=key)


def _frames_in_a_row(album: Album) -> np.ndarray:
    """Pairs of images whose names follow each other, where the names say video or the pictures are alike."""
    paths = album.split.path_names()
    order = np.array(natural_order(paths), np.int64)
    series = [
        (paths[index].rpartition("/")[0], re.sub(r"\d+(\D*)$", r"\1", photo_name(paths[index]))) for index in order
    ]
    in_series = np.array([before == after for before, after in pairwise(series)], bool)
    says_video = np.array([bool(_SAYS_VIDEO.search(name)) for _, name in series[1:]], bool)
    pairs = np.column_stack([order[:-1], order[1:]])[in_series]
    return pairs[says_video[in_series] | album.could_follow(pairs)]


def _pairs_with_one_key(keys: Sequence[Hashable]) -> np.ndarray:
    """Each index with the first that has its key. None is no key."""
    first: dict[Hashable, int] = {}
    pairs = [(first.setdefault(key, index), index) for index, key in enumerate(keys) if key is not None]
    return np.array(pairs, np.int64).reshape(-1, 2)


def _groups(count: int, *links: np.ndarray) -> np.ndarray:
    rows, columns = np.concatenate(links).T
    return connected_components(coo_array((np.ones(len(rows), bool), (rows, columns)), (count, count)), False)[1]
