"""A data folder as people keep it: any letter case, hidden clutter, and our own results among the data."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path

from ssd.core.media import IMAGE_SUFFIXES
from ssd.errors import SsdError

MODEL_LABELLED = "MODEL_LABELLED.txt"  # the mark of a data set that `ssd predict` wrote
MAX_DEPTH = 32  # of folders below the one searched

_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "trainval"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_CLUTTER = (".", "__MACOSX", "@eaDir", "lost+found", "$RECYCLE.BIN", "System Volume Information")
_RUN_NAME = re.compile(r"[a-z_-]+-\d{8}-\d{6}")
# A folder with one of these results in it is ours, and so are the files and folders that go with them.
_RESULTS = (
    "run.json",
    "predictions.json",
    ".partial-predictions.json",
    "data_check.json",
    "metrics.json",
    "suspects.json",
)
_WITH_RESULTS = {*_RESULTS, "detections.json", "contact_sheet.jpg", "drawn", "dataset", "export", "benchmark"}
_SAMPLED = 8  # files that speak for a folder of many


def fold(name: str) -> str:
    """A name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()


def stem_of(name: str) -> str:
    """An image's file name, without folders or image suffix."""
    name = name.rpartition("/")[2]
    return name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name


def split_named(text: str | Path) -> str | None:
    """The split that the last telling word of a path names: `annotations/instances_val2017.json` -> `val`."""
    words = re.findall(r"[^\W\d_]+", str(text).lower())
    return next((_SPLIT_WORDS[word] for word in reversed(words) if word in _SPLIT_WORDS), None)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SsdError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise SsdError(f"cannot read {path}: it is not UTF-8 text; save it as UTF-8") from error


def read_lines(path: Path) -> list[str]:
    return read_text(path).split("\n")


def read_entries(path: Path) -> list[str]:
    """The lines of a list, stripped and without blank ones."""
    return [line.strip() for line in read_lines(path) if line.strip()]


def head_of(path: Path, length: int = 4096) -> bytes:
    """The start of a file, to recognise it by: empty if it is unreadable, and with UTF-16's letters as ASCII."""
    try:
        with path.open("rb") as stream:
            return stream.read(length).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
    except OSError:
        return b""


class Tree:
    """The visible files under `root`. Each folder is listed once, when first needed."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.own_results: list[Path] = []  # those that the listings so far have passed over
        self._listings: dict[Path, tuple[list[str], list[Path]]] = {}

    def walk(self, top: Path, depth: int | None = None) -> Iterator[tuple[Path, list[str]]]:
        """`top` and each folder below it, down to `depth`, with its files' names, in sorted order."""
        if len(top.parts) - len(self.root.parts) > MAX_DEPTH:
            raise SsdError(f"{top} is over the limit of {MAX_DEPTH} folders deep")
        names, folders = self._listing(top)
        yield top, names
        if depth != 0:
            for folder in folders:
                yield from self.walk(folder, depth and depth - 1)

    def files(self, top: Path, suffixes: str | tuple[str, ...], depth: int | None = None) -> Iterator[Path]:
        for folder, names in self.walk(top, depth):
            yield from (folder / name for name in names if name.lower().endswith(suffixes))

    def names(self, folder: Path, suffixes: str | tuple[str, ...]) -> list[str]:
        return [name for name in self._listing(folder)[0] if name.lower().endswith(suffixes)]

    def holds(self, top: Path, suffixes: str | tuple[str, ...], depth: int | None = None) -> bool:
        return any(self.files(top, suffixes, depth))

    def recognised(
        self, suffix: str, test: Callable[[Path], object], depth: int | None = None, top: Path | None = None
    ) -> Iterator[Path]:
        """The files that pass `test`. A folder of many is passed over if a sample of them fails."""
        for folder, _ in self.walk(top or self.root, depth):
            names = self.names(folder, suffix)
            sample = names[:: max(len(names) // (8 * _SAMPLED), 1)]
            if len(sample) == len(names) or any(test(folder / name) for name in sample):
                yield from filter(test, (folder / name for name in names))

    def child(self, folder: Path, *names: str) -> Path:
        """`folder` / `names`, with each subfolder in the letter case that it has on disk."""
        for name in names:
            if not (folder / name).is_dir() and os.access(folder, os.R_OK):
                alike = (each for each in self._listing(folder)[1] if fold(each.name) == fold(name))
                name = next(alike, folder / name).name
            folder = folder / name
        return folder

    def shows(self, file: Path) -> bool:
        """Whether a walk from the root would reach the folder of this file. One that climbs out counts too."""
        below = [folder for folder in file.parents if folder != self.root and self.root in folder.parents]
        return all(folder.name == ".." or folder in self._listing(folder.parent)[1] for folder in below)

    def split_of(self, path: Path) -> str | None:
        """The split that a path names. The root's own name and those above it say nothing."""
        return split_named(path.relative_to(self.root) if path.is_relative_to(self.root) else path.name)

    def _listing(self, folder: Path) -> tuple[list[str], list[Path]]:
        if folder not in self._listings:
            names, folders = [], []
            for entry in self._visible(folder):
                if not entry.is_dir():
                    names.append(entry.name)  # a broken link too, which is then reported as unreadable
                elif not (entry.is_symlink() and _leads_back(Path(entry))):
                    folders.append(Path(entry))
            self._listings[folder] = sorted(names), sorted(folders)
        return self._listings[folder]

    def _visible(self, folder: Path) -> Iterator[os.DirEntry[str]]:
        try:
            entries = list(os.scandir(folder))
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            raise SsdError(f"cannot read the folder {folder}: {error.strerror}") from error
        ours: set[str] = set()
        if any(entry.name in _RESULTS and _is_our_result(Path(entry)) for entry in entries):
            is_data = folder == self.root or not (folder / "dataset" / MODEL_LABELLED).exists()  # or it is corrected
            ours = _WITH_RESULTS - {"dataset"} if is_data else _WITH_RESULTS
        in_outputs = folder.name == "outputs"
        for entry in entries:
            if entry.name.startswith(_CLUTTER):
                continue
            if entry.name in ours or (in_outputs and _RUN_NAME.match(entry.name)):
                self.own_results.append(Path(entry))
            else:
                yield entry


def _is_our_result(file: Path) -> bool:
    return file.name.startswith(".partial-") or b'"format_version"' in head_of(file, 32)


def _leads_back(link: Path) -> bool:
    """Whether following a link to a folder would go in a circle."""
    target = link.resolve()
    return any(above.resolve().is_relative_to(target) for above in link.parents)
