"""A model's memory of its images: a fingerprint of 24 bytes for each, which holds no name and no picture."""

import zlib

import numpy as np
from scipy.fft import dctn

from ssd.core.spec import FINGERPRINT_BYTES
from ssd.data.families import source_name
from ssd.data.likeness import Album

_FINGERPRINT = np.dtype(
    [
        ("digest", "<u4"),  # of the file's bytes
        ("shapes", "<u8"),  # a perceptual hash
        ("source", "<u4"),  # a checksum of Roboflow's name for the photo; 0 for any other image
        ("colour", "u1", 3),  # the mean
        ("objects", "u1", 5),  # their number, and the mean of their corners in 255ths of the image
    ]
)
assert _FINGERPRINT.itemsize == FINGERPRINT_BYTES
_MAX_BITS, _MAX_LEVELS = 4, 3  # by which a re-encoded copy may differ
_PAIRS_AT_ONCE = 4_000_000


def fingerprints(album: Album) -> bytes:
    """In the order of their own bytes, which says nothing of the files' order."""
    return np.unique(_describe(album)[album.looks["digest"] != 0].view(f"V{_FINGERPRINT.itemsize}")).tobytes()


def count(remembered: bytes) -> int:
    return len(remembered) // _FINGERPRINT.itemsize


def same_files(album: Album, remembered: bytes) -> np.ndarray:
    """For each image, whether the fingerprints hold a file with its very bytes."""
    ours, theirs = _describe(album), _parse(remembered)
    return np.isin(ours["shapes"] ^ ours["digest"], theirs["shapes"] ^ theirs["digest"])


def same_photos(album: Album, remembered: bytes) -> np.ndarray:
    """For each image, whether they hold it, or a re-encoded or resized copy."""
    ours, theirs = _describe(album), _parse(remembered)
    found = same_files(album, remembered)
    unsettled = np.flatnonzero(~found & (album.looks["digest"] != 0))
    step, hashes = max(_PAIRS_AT_ONCE // max(len(theirs), 1), 1), np.ascontiguousarray(theirs["shapes"])
    for start in range(0, len(unsettled), step):
        chunk = unsettled[start : start + step]
        rows, columns = np.nonzero(np.bitwise_count(ours["shapes"][chunk, None] ^ hashes) <= _MAX_BITS)
        first, second = ours[chunk[rows]], theirs[columns]
        differences = [np.abs(first[key].astype(np.int16) - second[key]) for key in ("colour", "objects")]
        found[chunk[rows[np.hstack(differences).max(axis=1) <= _MAX_LEVELS]]] = True
    return found


def same_names(album: Album, remembered: bytes) -> np.ndarray:
    """For each image, whether they hold one that Roboflow made from a photo of the same name, in any project."""
    ours = _describe(album)["source"]
    return (ours != 0) & np.isin(ours, _parse(remembered)["source"])


def _parse(remembered: bytes) -> np.ndarray:
    return np.frombuffer(remembered, _FINGERPRINT, count(remembered))


def _describe(album: Album) -> np.ndarray:
    split, looks = album.split, album.looks
    prints = np.zeros(len(split), _FINGERPRINT)
    prints["digest"] = looks["digest"] & 0xFFFFFFFF
    frequencies = dctn(looks["grey"].astype(np.float32), axes=(1, 2), norm="ortho")[:, :8, :8].reshape(len(split), 64)
    prints["shapes"] = np.packbits(frequencies > 1, axis=1).view("<u8")[:, 0]  # 1, since 0 is common in drawn images
    names = map(source_name, split.path_names())
    prints["source"] = [zlib.crc32(name.encode(errors="surrogateescape")) if name else 0 for name in names]
    prints["colour"] = looks["colour"].mean(axis=(1, 2)).round()
    counts, sums = np.diff(split.offsets), np.zeros((len(split), 4))
    np.add.at(sums, split.box_images(), album.relative_boxes)
    prints["objects"] = np.column_stack([counts.clip(max=255), 255 * sums / counts.clip(min=1)[:, None]]).round()
    return prints
