"""Families of images: copies, re-encodings, Roboflow's augmented siblings and neighbouring frames of a video."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import pairwise

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ssd.data.likeness import Album
from ssd.data.tree import fold, split_named, stem_of

_ROBOFLOW = re.compile(r"(.+?)(_(?:jpe?g|png|bmp|webp))*\.rf\.[0-9a-z]{6,}")
_MAX_SIBLINGS = 50  # Roboflow makes no more of one photo, so a commoner name, such as `image`, belongs to many
_UPLOAD_PREFIX = re.compile(r"^(?!(19|20)\d{6})[0-9a-f]{8}-(?=.)")  # Label Studio's, unless it is a date
_SAYS_VIDEO = re.compile(r"frame|(?<![a-z])(mp4|mov|avi|mkv)(?![a-z])")


def source_name(path: str) -> str | None:
    """The name of the photo that Roboflow made this image from: `a` for `a_jpg.rf.HASH.jpg`."""
    found = _ROBOFLOW.fullmatch(fold(stem_of(path))) if ".rf." in path else None
    return found[1] if found else None


def photo_name(path: str) -> str:
    return _UPLOAD_PREFIX.sub("", source_name(path) or fold(stem_of(path)))


def copies(album: Album) -> np.ndarray:
    """A group number for each image. A group is one photo: by its path, its bytes or its Roboflow name."""
    paths = album.split.path_names()
    sources = list(map(source_name, paths))
    digests = _pairs_with_one_key([digest or None for digest in album.looks["digest"].tolist()])
    projects = _projects(album, sources, digests).tolist()
    keys = [(project, source) if source else None for project, source in zip(projects, sources, strict=True)]
    counts = Counter(keys)
    names = [key if counts[key] <= _MAX_SIBLINGS else None for key in keys]
    return _groups(len(paths), _pairs_with_one_key(paths), _pairs_with_one_key(names), digests)


def _projects(album: Album, sources: Sequence[str | None], same_bytes: np.ndarray) -> np.ndarray:
    """Each image's Roboflow project, since names such as `1` recur. Exports that share a picture are one."""
    named = np.flatnonzero([source is not None for source in sources])
    paths = album.split.path_names()
    exports: list[Hashable] = [None] * len(paths)
    for index in named:
        exports[index] = tuple(part for part in paths[index].split("/")[:-1] if not split_named(part))
    links = [_pairs_with_one_key(exports)]
    if len(set(exports) - {None}) > 1:
        links += [same_bytes, album.alike_pairs(named, named)]
    return _groups(len(paths), *links)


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

    return sorted(
        range(len(paths)), key=lambda index: (paths[index].rpartition("/")[0], _padded(photo_name(paths[index])))
    )


def frames_beside(album: Album, of: np.ndarray) -> int:
    """How many images of the mask `of` are frames of a video, next to a like one from outside it."""
    names = list(map(photo_name, album.split.path_names()))
    frames = [index for index, name in enumerate(names) if _SAYS_VIDEO.search(name)]
    pairs = _in_a_row(sorted(frames, key=lambda index: _padded(names[index])), list(map(_series, names)))
    pairs = pairs[of[pairs[:, 0]] != of[pairs[:, 1]]]
    return int(of[np.unique(pairs[album.could_follow(pairs)])].sum())


def _frames_in_a_row(album: Album) -> np.ndarray:
    """Pairs of images whose names follow each other, where the names say video or the pictures are alike."""
    paths = album.split.path_names()
    names, order = list(map(photo_name, paths)), natural_order(paths)
    folders = [path.rpartition("/")[0] for path in paths]
    series = list(zip(folders, map(_series, names), strict=True))
    counted = _in_a_row(sorted(order, key=series.__getitem__), series)
    says_video = np.array([bool(_SAYS_VIDEO.search(names[index])) for index in counted[:, 0]], bool)
    # Where several numbers change, as in a time stamp, one may count videos. Then only the pictures can tell.
    stamped = _in_a_row(
        order, [(folder, re.sub(r"\d+", "0", name)) for folder, name in zip(folders, names, strict=True)]
    )
    stamped = stamped[[series[before] != series[after] for before, after in stamped]]
    return np.concatenate([counted[says_video | album.could_follow(counted)], stamped[album.could_follow(stamped)]])


def _series(name: str) -> str:
    """A name without its counter: the number after `frame`, or else the last."""
    without, count = re.subn(r"(?<=frame)\D?\d+", "", name, count=1)
    return without if count else re.sub(r"\d+(\D*)$", r"\1", name)


def _in_a_row(order: Sequence[int], keys: Sequence[Hashable]) -> np.ndarray:
    pairs = [(before, after) for before, after in pairwise(order) if keys[before] == keys[after]]
    return np.array(pairs, np.int64).reshape(-1, 2)


def _padded(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def _pairs_with_one_key(keys: Sequence[Hashable]) -> np.ndarray:
    """Each index with the first that has its key. None is no key."""
    first: dict[Hashable, int] = {}
    pairs = [(first.setdefault(key, index), index) for index, key in enumerate(keys) if key is not None]
    return np.array(pairs, np.int64).reshape(-1, 2)


def _groups(count: int, *links: np.ndarray) -> np.ndarray:
    rows, columns = np.concatenate(links).T
    return connected_components(coo_array((np.ones(len(rows), bool), (rows, columns)), (count, count)), False)[1]
