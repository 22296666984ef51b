"""A data folder as people keep it: any letter case, hidden clutter, and paths from another machine."""

import itertools
import operator
import os
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from ssd.core.structures import Problem
from ssd.data.images import IMAGE_SUFFIXES
from ssd.errors import SsdError

MAX_DEPTH = 8  # of folders below the one searched

_RUN_NAME = re.compile(r"[a-z_-]+-\d{8}-\d{6}")  # our own results, which `data.root=.` would take in
_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "trainval"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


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


def read_lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise SsdError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise SsdError(f"cannot read {path}: it is not UTF-8 text; save it as UTF-8") from error


def read_entries(path: Path) -> list[str]:
    """The lines of a list, stripped and without blank ones."""
    return [line.strip() for line in read_lines(path) if line.strip()]


class Tree:
    """The visible files under `root`. Each folder is listed once, when first needed."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._listings: dict[Path, tuple[list[str], list[Path]]] = {}

    def walk(self, top: Path, depth: int = MAX_DEPTH) -> Iterator[tuple[Path, list[str]]]:
        """`top` and each folder below it, with its files' names, in sorted order."""
        names, folders = self._listing(top)
        yield top, names
        for folder in folders if depth else ():
            yield from self.walk(folder, depth - 1)

    def files(self, top: Path, suffixes: str | tuple[str, ...], depth: int = MAX_DEPTH) -> Iterator[Path]:
        for folder, names in self.walk(top, depth):
            yield from (folder / name for name in names if name.lower().endswith(suffixes))

    def holds(self, top: Path, suffixes: str | tuple[str, ...], depth: int = MAX_DEPTH) -> bool:
        return any(self.files(top, suffixes, depth))

    def child(self, folder: Path, *names: str) -> Path:
        """`folder` / `names`, with each subfolder in the letter case that it has on disk."""
        for name in names:
            subfolders = self._listing(folder)[1]
            twins = (sub for sub in subfolders if fold(sub.name) == fold(name))
            folder = folder / name if folder / name in subfolders else next(twins, folder / name)
        return folder

    def split_of(self, path: Path) -> str | None:
        """The split that a path names. The root's own name and those above it say nothing."""
        return split_named(path.relative_to(self.root))

    def _listing(self, folder: Path) -> tuple[list[str], list[Path]]:
        if folder not in self._listings:
            names, folders = [], []
            in_outputs = folder.name == "outputs"
            for entry in list(os.scandir(folder)) if os.access(folder, os.R_OK) and folder.is_dir() else ():
                if entry.name.startswith((".", "__MACOSX")) or (in_outputs and _RUN_NAME.match(entry.name)):
                    continue
                if entry.is_file():
                    names.append(entry.name)
                elif entry.is_dir() and not folder.resolve().is_relative_to(Path(entry).resolve()):
                    folders.append(Path(entry))  # links are followed, unless they lead back up
            self._listings[folder] = sorted(names), sorted(folders)
        return self._listings[folder]


class ImageFinder:
    """Finds the images under `home` by the names that annotations give them. Paths have forward slashes everywhere."""

    def __init__(self, tree: Tree, home: Path) -> None:
        self.home = home
        self._root = tree.root
        self._prefix = f"{home.as_posix()}/"
        self.paths: list[str] = []
        for folder, names in tree.walk(home):
            prefix = f"{folder.as_posix()}/"
            self.paths += [prefix + name for name in names if name.lower().endswith(IMAGE_SUFFIXES)]
        self._known = set(self.paths)
        self._by_stem: dict[str, list[str]] = defaultdict(list)

    def locate(self, names: Sequence[str]) -> tuple[list[str], list[Problem]]:
        """A path for each name, and a problem for each whose path leads to no image."""
        names = [name.replace("\\", "/") for name in names]
        matches = [self.matches(name) for name in names]
        claims = Counter(found[0] for found in dict(zip(names, matches, strict=True)).values() if len(found) == 1)
        paths, problems = [], []
        for name, found in zip(names, matches, strict=True):
            # With `a/1.jpg` lost, the only `1.jpg` left may be another record's `b/1.jpg`.
            if len(found) == 1 and (claims[found[0]] == 1 or found[0].endswith("/" + name.lstrip("./"))):
                paths.append(found[0])
                continue
            paths.append(name if name.startswith("/") else self._prefix + name)
            reason = f"could be {found[0]} or {found[1]}" if len(found) > 1 else f"is not under {self.home}"
            problems.append(Problem("missing_image", paths[-1], f"{name} {reason}"))
        return paths, problems

    def matches(self, name: str) -> list[str]:
        """The image at that path, or else those of the same stem whose paths end most like it."""
        if (path := self._prefix + name) in self._known:
            return [path]
        if "/" in name and name.lower().endswith(IMAGE_SUFFIXES):
            for base in (self.home, self._root):
                path = posixpath.normpath((base / name).as_posix())
                if Path(path).is_file():
                    return [path]
        if not self._by_stem:
            for path in self.paths:
                self._by_stem[fold(stem_of(path))].append(path)
        if fold(stem_of(name)) not in self._by_stem:
            name = unquote(name)  # labelling servers export URLs
        likeness = {path: _likeness(name, path) for path in self._by_stem.get(fold(stem_of(name)), ())}
        best = max(likeness.values(), default=None)
        return [path for path, value in likeness.items() if value == best]


def _likeness(name: str, path: str) -> tuple[int, bool]:
    """How many folders two paths end with in common, and whether they have the same suffix."""
    (*wanted, wanted_file), (*actual, actual_file) = fold(name).split("/"), fold(path).split("/")
    same = map(operator.eq, reversed(wanted), reversed(actual))
    return sum(itertools.takewhile(bool, same)), wanted_file == actual_file
