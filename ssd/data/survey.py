"""One quick look at each image, kept in the user's cache: a digest, a thumbnail, and what decoding must know."""

import hashlib
import os
import zipfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import platformdirs
from filelock import FileLock

from ssd.data.images import read_with_details
from ssd.errors import SsdError
from ssd.system.files import replacing
from ssd.system.machine import usable_cores
from ssd.system.prefetch import map_ahead
from ssd.system.progress import progress

SIDE, COLOUR_SIDE = 16, 4
LOOK = np.dtype(
    [
        ("digest", np.uint64),  # of the file's bytes; 0 if it cannot be read
        ("grey", np.uint8, (SIDE, SIDE)),
        ("colour", np.uint8, (COLOUR_SIDE, COLOUR_SIDE, 3)),
        ("orientation", np.uint8),
        ("pages", np.uint16),
        ("bits", np.uint8),
    ]
)

_CACHE_VERSION = 1
_DECODED_SIZE = (4 * SIDE, 4 * SIDE)  # the least that a JPEG is reduced to
_CHUNK = 32  # images in one task of a thread
_SAME_WITHIN = 8  # grey levels


def survey(paths: Sequence[str], root: Path) -> np.ndarray:
    """A `LOOK` for each image. Only files that are new or changed since the last survey of `root` are decoded."""
    name = hashlib.sha256(os.fsencode(root)).hexdigest()[:32]
    file = platformdirs.user_cache_path("ssd-suite") / f"looks-{_CACHE_VERSION}" / f"{name}.npz"
    keys = np.fromiter(map(_key, paths), np.uint64, len(paths))
    with ExitStack() as stack:
        with suppress(OSError):  # a cache that cannot be written only costs time
            file.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(file.with_suffix(".lock")))  # ranks wait for the first, and share its work
        known_keys, known = _read_cache(file)
        new_keys, first = np.unique(keys, return_index=True)
        unknown = ~np.isin(new_keys, known_keys)
        if unknown.any():
            known_keys = np.concatenate([known_keys, new_keys[unknown]])
            known = np.concatenate([known, _look_at_all([paths[index] for index in first[unknown]])])
            with suppress(OSError, SsdError), replacing(file) as scratch:
                readable = known["digest"] != 0  # a permission may change, which a file's time does not show
                np.savez(scratch, keys=known_keys[readable], looks=known[readable])
    order = known_keys.argsort()
    return known[order[known_keys[order].searchsorted(keys)]]


def look_the_same(paths: Sequence[str]) -> bool:
    """Whether these few files hold one picture."""
    looks = _look_at(paths)
    return bool(np.ptp(looks["grey"], axis=0).max() <= _SAME_WITHIN >= np.ptp(looks["colour"], axis=0).max())


def _key(path: str) -> int:
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path costs more than the call)
        state = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    except (OSError, ValueError):
        state = ""
    return _digest(os.fsencode(f"{path} {state}"))


def _digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def _read_cache(file: Path) -> tuple[np.ndarray, np.ndarray]:
    try:
        with np.load(file) as stored:
            return stored["keys"], stored["looks"]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return np.empty(0, np.uint64), np.empty(0, LOOK)


def _look_at_all(paths: Sequence[str]) -> np.ndarray:
    chunks = [paths[start : start + _CHUNK] for start in range(0, len(paths), _CHUNK)]
    threads, parts = min(usable_cores(), 16), []
    with progress(paths, "looking at the images") as bar:
        for part in map_ahead(_look_at, chunks, 2 * threads, threads):
            parts.append(part)
            bar.update(len(part))
    return np.concatenate(parts)


def _look_at(paths: Sequence[str]) -> np.ndarray:
    import cv2  # slow to import, and a cached survey needs none

    looks = np.zeros(len(paths), LOOK)
    for index, path in enumerate(map(Path, paths)):
        with suppress(OSError, ValueError, SsdError):  # the data check names unreadable images
            if path.is_file():
                content = path.read_bytes()
                image, details = read_with_details(content, _DECODED_SIZE)
                small = cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
                colour = cv2.resize(small, (COLOUR_SIDE, COLOUR_SIDE), interpolation=cv2.INTER_AREA)
                facts = details.orientation % 256, min(details.pages, 65535), details.bits
                looks[index] = _digest(content), cv2.cvtColor(small, cv2.COLOR_RGB2GRAY), colour, *facts
    return looks
