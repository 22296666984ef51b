"""Finding images by the names that annotations give them, which may come from another machine."""

import itertools
import operator
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from ssd.core.media import IMAGE_SUFFIXES
from ssd.core.structures import Problem
from ssd.data.tree import Tree, fold, split_named, stem_of

IMAGE_FOLDERS = ("JPEGImages", "images", "image_2")

_HOME_DEPTH = 3
_UPLOAD_PREFIX = re.compile(r"(^|/)[0-9a-f]{8}-(?=[^/]+$)")  # which Label Studio adds to a file's name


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
        if fold(stem_of(name)) not in self._by_stem:
            name = _UPLOAD_PREFIX.sub(r"\1", re.sub(r"^.*\?d=|\?.*$", "", name))
        likeness = {path: _likeness(name, path) for path in self._by_stem.get(fold(stem_of(name)), ())}
        best = max(likeness.values(), default=None)
        return [path for path, value in likeness.items() if value == best]


def likely_homes(tree: Tree, file: Path) -> Iterator[Path]:
    """Where a file's images may be, the split's own folders first: splits often use the same file names."""
    split = tree.split_of(file) if file.is_relative_to(tree.root) else split_named(file.name)
    folders = [folder for folder, _ in tree.walk(tree.root, _HOME_DEPTH) if folder != tree.root]
    yield from (folder for folder in folders if file.stem.lower().endswith(f"_{folder.name.lower()}"))
    own = [folder for folder in folders if split and split_named(folder.name) == split]
    yield from sorted(own, key=lambda folder: not file.is_relative_to(folder))
    if file.parent != tree.root:
        yield file.parent
    yield tree.root


def locate_in_first(tree: Tree, homes: list[Path], names: Sequence[str]) -> tuple[list[str], list[Problem]]:
    """Search the first folder that holds any of the images."""
    for home in homes:
        finder = ImageFinder(tree, home)
        if finder.paths and any(finder.matches(name.replace("\\", "/")) for name in names):
            break
    return finder.locate(names)


def image_home(tree: Tree, folder: Path) -> Path:
    """The images of a folder of label files: among them, in the matching folder under `JPEGImages` or `images`."""
    above = [path for path in folder.parents if path.is_relative_to(tree.root)]
    parallel = [tree.child(path, name, *folder.relative_to(path).parts[1:]) for path in above for name in IMAGE_FOLDERS]
    return next((home for home in (folder, *parallel, *above) if tree.holds(home, IMAGE_SUFFIXES)), tree.root)


def _likeness(name: str, path: str) -> tuple[int, bool]:
    """How many folders two paths end with in common, and whether they have the same suffix."""
    (*wanted, wanted_file), (*actual, actual_file) = fold(name).split("/"), fold(path).split("/")
    same = map(operator.eq, reversed(wanted), reversed(actual))
    return sum(itertools.takewhile(bool, same)), wanted_file == actual_file
