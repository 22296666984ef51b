"""Pairing YOLO's images with their label files, and accounting for those of either that have no partner."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path

from ssd.core.media import IMAGE_SUFFIXES
from ssd.core.structures import Problem
from ssd.data.layouts.yolo_names import PLAIN_LISTS
from ssd.data.tree import Tree, fold, head_of, stem_of
from ssd.errors import SsdError

_ROW = re.compile(rb"(\s*#.*\n)*\s*\d+(\.0*)?([ \t]+[-+]?[\d.]+([eE][-+]?\d+)?){4,}[ \t\r]*(#|\n|$)")
_IMAGE_FOLDERS = ("images", "jpegimages", "image", "imgs", "img")
_LABEL_FOLDERS = ("labels", "annotations", "label")
_BACKGROUND_FOLDER = re.compile(r"backgrounds?|negatives?|bg")
_FEW = 0.1  # of a folder's images, which may lack a label file and still count as background
_GUESSED = 50  # orphans for which a similar name is looked for


def is_yolo_labels(file: Path) -> bool:
    return bool(_ROW.match(head_of(file, 65_536)))


class Pairs:
    def __init__(self, tree: Tree, unlabelled: str) -> None:
        self._tree, self._unlabelled = tree, unlabelled

    def pair(
        self, folder: Path, paths: Sequence[str], chosen: Path | None, problems: list[Problem]
    ) -> tuple[Path, dict[str, str | None]]:
        """For these images of one folder: the folder of their labels, and the label file's name for each that stays.

        None stands for a background image with no file.
        """
        home = chosen or self._home(folder)
        names = self._label_names(home)
        partner = _partners(self._tree.names(folder, IMAGE_SUFFIXES), names)
        files = {path: partner.get(path.rpartition("/")[2]) for path in paths}
        without = [path for path, name in files.items() if name is None]
        orphans = [] if chosen else self._orphans(home, set(names) - set(partner.values()))
        problems += _describe_orphans(home, orphans, without)
        if reason := self._why_not_background(folder, len(without), len(paths), bool(orphans)):
            problems += [Problem("unlabelled_image", path, reason) for path in without]
            return home, {path: name for path, name in files.items() if name}
        strays = self._stray_labels(folder, home) if without else {}
        for path in without:
            if stray := strays.get(fold(stem_of(path))):
                problems.append(
                    Problem("unlabelled_image", path, f"left out: its labels may be in {stray}, which is not read")
                )
                del files[path]
        return home, files

    def _stray_labels(self, folder: Path, home: Path) -> dict[str, str]:
        """By stem, label files of another kind or in another place, whose images are not known to be empty."""
        other_kinds = (name for each in (folder, home) for name in self._tree.names(each, (".xml", ".json")))
        beside = (name for name in self._tree.names(folder, ".txt") if home != folder and is_yolo_labels(folder / name))
        return {fold(name.rpartition(".")[0]): name for name in (*other_kinds, *beside)}

    def has_labels(self, folder: Path) -> bool:
        return bool(_partners(self._tree.names(folder, IMAGE_SUFFIXES), self._label_names(self._home(folder))))

    def _why_not_background(self, folder: Path, without: int, images: int, has_orphans: bool) -> str | None:
        override = "data.unlabelled=background takes such images as showing no object"
        if self._unlabelled != "auto":
            return "left out: it has no label file" if self._unlabelled == "skip" else None
        if has_orphans:
            return f"left out: it has no label file, and some label files have no image; {override}"
        if (without <= max(1, _FEW * images) and without < images) or _BACKGROUND_FOLDER.fullmatch(fold(folder.name)):
            return None
        return f"left out: {without:,} of {images:,} images in its folder have no label file; {override}"

    def _home(self, folder: Path) -> Path:
        """The folder with this one's label files. The usual places come first, and then any other."""
        usual = self._usual_homes(folder)
        home = self._best_home(folder, usual) or self._unusual_homes.get(folder)
        return home or next((home for home in usual if self._label_names(home)), folder)

    def _best_home(self, folder: Path, candidates: list[Path]) -> Path | None:
        counts = {home: len(self._paired(folder, home)) for home in candidates}
        holding = filter(counts.get, candidates)
        return max(holding, key=lambda home: (self._likeness(folder, home), counts[home]), default=None)

    def _paired(self, folder: Path, home: Path) -> set[str]:
        return set(_partners(self._tree.names(folder, IMAGE_SUFFIXES), self._label_names(home)).values())

    def _likeness(self, folder: Path, home: Path) -> tuple[bool, int]:
        """Whether two folders are of one split, and for an unusual home, how many words their names share."""
        same_split = self._tree.split_of(home) == self._tree.split_of(folder)
        if home in self._usual_homes(folder):
            return same_split, 0
        first, second = (
            set(re.findall(r"[^\W_]+", fold(os.path.relpath(each, self._tree.root)))) for each in (folder, home)
        )
        return same_split, len(first & second)

    @cached_property
    def _unusual_homes(self) -> dict[Path, Path]:
        """For folders of images with no labels in a usual place. A label file goes to one image alone."""
        folders = (folder for folder, _ in self._tree.walk(self._tree.root))
        homeless = (folder for folder in folders if not self._best_home(folder, self._usual_homes(folder)))
        claims = {folder: home for folder in homeless if (home := self._best_home(folder, self._unclaimed))}
        owners: dict[tuple[Path, str], Path] = {}
        homes = {}
        for folder, home in sorted(claims.items(), key=lambda claim: self._likeness(*claim), reverse=True):
            files = [(home, name) for name in self._paired(folder, home)]
            rival = next((owners[file] for file in files if file in owners), None)
            if rival is None:
                homes[folder] = home
                owners |= dict.fromkeys(files, folder)
            elif self._likeness(rival, home) == self._likeness(folder, home):
                raise SsdError(
                    f"the label files in {home} fit the images of both {rival} and {folder}: "
                    "move them beside their own images"
                )
        return homes

    def _usual_homes(self, folder: Path) -> list[Path]:
        """A parallel, inner or neighbouring `labels` folder, or the images' own."""
        parts = folder.parts
        marks = [at for at, part in enumerate(parts) if fold(part) in _IMAGE_FOLDERS]
        homes = []
        for name in _LABEL_FOLDERS:
            homes += [self._tree.child(Path(*parts[:at]), name, *parts[at + 1 :]) for at in marks[-1:]]
            homes.append(self._tree.child(folder, name))
        return [*homes, folder]

    @cached_property
    def _unclaimed(self) -> list[Path]:
        """Folders of label files that are not the usual place for any folder of images."""
        folders = [folder for folder, _ in self._tree.walk(self._tree.root)]
        with_images = [folder for folder in folders if self._tree.names(folder, IMAGE_SUFFIXES)]
        claimed = {home for folder in with_images for home in self._usual_homes(folder)}
        return [folder for folder in folders if folder not in claimed and self._holds_labels(folder)]

    def _holds_labels(self, folder: Path) -> bool:
        return any(self._tree.recognised(".txt", is_yolo_labels, 0, folder))

    def _label_names(self, home: Path) -> list[str]:
        return [name for name in self._tree.names(home, ".txt") if not name.lower().endswith(PLAIN_LISTS)]

    def _orphans(self, home: Path, unpaired: set[str]) -> list[str]:
        """Label files with boxes and no image. A folder in an unusual place may serve several folders of images."""
        if unpaired and home in self._unclaimed:
            unpaired = {name for name in unpaired if not self._image_stems.intersection(_stems_for(name))}
        return [name for name in sorted(unpaired) if is_yolo_labels(home / name)]

    @cached_property
    def _image_stems(self) -> set[str]:
        folders = (folder for folder, _ in self._tree.walk(self._tree.root))
        return {fold(stem_of(name)) for folder in folders for name in self._tree.names(folder, IMAGE_SUFFIXES)}


def _stems_for(label: str) -> tuple[str, str]:
    """`a.jpg.txt` may be the label file of `a.jpg.png`, or of `a.jpg`."""
    stem = fold(label[: -len(".txt")])
    return stem, stem_of(stem)


def _partners(images: list[str], labels: list[str]) -> dict[str, str]:
    """Each image's label file. A name in the same letter case wins."""
    exact = {label[: -len(".txt")]: label for label in labels}
    stems = {image: image.rpartition(".")[0] for image in images}
    partners = {image: label for image, stem in stems.items() if (label := exact.get(stem) or exact.get(image))}
    if len(partners) < len(images):
        taken, by_stem = set(partners.values()), defaultdict(list)
        for label in labels:
            if label not in taken:
                for stem in _stems_for(label):
                    by_stem[stem].append(label)
        for image, stem in stems.items():
            if image not in partners and by_stem[fold(stem)]:
                partners[image] = by_stem[fold(stem)][0]
    return partners


def _describe_orphans(home: Path, orphans: list[str], without: Sequence[str]) -> list[Problem]:
    images = {fold(stem_of(path)): path.rpartition("/")[2] for path in without} if orphans else {}
    problems = []
    for number, name in enumerate(orphans):
        likely = get_close_matches(_stems_for(name)[0], list(images)[:5000], 1, 0.2) if number < _GUESSED else []
        guess = f"; it probably belongs to {images[likely[0]]}, which has no label file" if likely else ""
        problems.append(Problem("orphan_label", (home / name).as_posix(), f"left out: no image has its name{guess}"))
    return problems
