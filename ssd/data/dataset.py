"""From `data.root` to splits that share one list of classes."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from msgspec import structs

from ssd.config.data import DataSettings
from ssd.core.structures import Decoding, Problem, Split
from ssd.data import classes
from ssd.data.division import Division, by_sides, divide
from ssd.data.holdout import NEITHER, TRAIN, VAL
from ssd.data.identity import named_in
from ssd.data.joining import each_box_once, each_image_once, joined
from ssd.data.layouts.recognition import Source, open_source
from ssd.data.likeness import Album
from ssd.data.survey import survey
from ssd.data.synthetic import cached_scenes
from ssd.data.tree import MODEL_LABELLED
from ssd.data.unlabelled import with_unlabelled_as_background
from ssd.errors import SsdError

log = logging.getLogger(__name__)

_SPLITS = ("train", "val", "test")
_MAX_SURVEYED_AS_GIVEN = 20_000  # images. A larger set that is taken as given is a public one, and its start is timed


class Dataset:
    """One or more data folders. Each split is read when first asked for, and its labels index `classes`."""

    def __init__(self, sources: Sequence[Source], settings: DataSettings, synthetic: bool = False) -> None:
        self.sources, self.settings, self.synthetic = sources, settings, synthetic
        self.roots = [source.tree.root for source in sources]
        self.root = " and ".join(map(str, self.roots))
        self.layout = " and ".join(dict.fromkeys(source.layout for source in sources))
        self.check_classes = True  # whether a name in `data.classes` that the data lacks is an error
        self._parts: dict[str, list[Split | None]] = {}
        self._given: dict[str, Split] = {}

    @property
    def split_names(self) -> tuple[str, ...]:
        return tuple(name for name in _SPLITS if self.can_read(name) or (name == "val" and self.has("train")))

    @property
    def classes(self) -> tuple[str, ...]:
        """Those of the training split, or without one, of the first split there is."""
        return self.given(self._first_name).classes

    @property
    def held_out(self) -> bool:
        """Whether validation images were drawn from the training images."""
        return self.has("train") and self._division.held_out

    def has(self, name: str) -> bool:
        """Whether the data comes with this split."""
        return any(self.parts(name))

    def split(self, name: str) -> Split:
        """A split as training has it: train and val have nothing in common. `all` is every image."""
        if name == "all":
            everything = joined([self.given(each) for each in _SPLITS if self.can_read(each)], name)
            everything = each_image_once(everything)
            return everything if self.settings.as_given else each_box_once(everything)
        if name in ("train", "val") and self.has("train"):
            return replace(getattr(self._division, name), decoding=self._decoding)
        return self.given(name)

    def to_score(self, name: str) -> Split:
        """A split as it is annotated, or where the data has no validation split, as training would divide it."""
        return self.given(name) if name != "all" and self.has("val") else self.split(name)

    def given(self, name: str) -> Split:
        """A split as it is annotated."""
        if name not in self._given:
            if not self.has(name):
                raise SsdError(self._why_no(name))
            split = joined([part for part in self.parts(name) if part is not None], name)
            if not self.settings.as_given:
                split = each_image_once(split)
            if (choice := self.settings.classes) is not None:
                if name == self._first_name and self.check_classes:
                    classes.check_choice(choice, split.classes)
                split = classes.chosen(split, choice)
            if not self.settings.as_given:
                split = each_box_once(split)
            self._given[name] = split if name == self._first_name else classes.align(split, self.classes)
        return self._given[name]

    def parts(self, name: str) -> list[Split | None]:
        """What each folder has of a split, which may be no image and only problems."""
        if name not in self._parts:
            self._parts[name] = [
                self._read(source, name) if name in source.readers else None for source in self.sources
            ]
        return self._parts[name]

    def look(self, split: Split) -> Album:
        return Album(split, survey(split.path_names(), self.roots[0]))

    @property
    def is_surveyed(self) -> bool:
        """Whether every training image is looked at before training."""
        return not self.settings.as_given or self.held_out or len(self.given("train")) <= _MAX_SURVEYED_AS_GIVEN

    def divide_as(self, names: Mapping[str, Sequence[str]]) -> None:
        """Take train and val from a run's `split.json`, whatever would be held out today."""
        pool = self.split("all")
        sides = np.full(len(pool), NEITHER)
        sides[named_in(pool, names["train"])] = TRAIN
        sides[named_in(pool, names["val"], skip=sides == TRAIN)] = VAL
        self._division = by_sides(pool, sides, "not_in_this_run", "left out: the run's split.json does not list it")

    @cached_property
    def _division(self) -> Division:
        parts = [(part, val) for part, val in zip(self.parts("train"), self.parts("val"), strict=True) if part]
        without_val = [part.paths for part, val in parts if not val]
        train = self.given("train")
        drawable = np.isin(train.paths, np.concatenate([np.empty(0, bytes), *without_val]))
        others = {name: self.given(name) for name in ("val", "test") if self.can_read(name)}
        division = divide(train, drawable, others, self.look, self.roots, self.settings)
        if division.train.classes == self.classes:
            return division
        return replace(division, train=classes.align(division.train, self.classes))

    @cached_property
    def _decoding(self) -> Decoding:
        """One scale for all 16-bit images, so that a dark one stays dark."""
        bits = self.settings.bit_depth
        if bits is None and not self.is_surveyed:
            bits = 16
        elif bits is None:
            bits = max(
                int(self.look(split).looks["bits"].max(initial=0))
                for split in (self._division.train, self._division.val)
            )
        return Decoding(self.settings.exif, bits or None)

    @cached_property
    def _first_name(self) -> str:
        name = next(filter(self.has, _SPLITS), None)
        if name is None:
            raise SsdError(self._why_no("train"))
        return name

    def can_read(self, name: str) -> bool:
        """As `has`, but a test split that cannot be read is no error, since it must not stop training."""
        try:
            return self.has(name)
        except SsdError:
            if name != "test":
                raise
            return False

    def _read(self, source: Source, name: str) -> Split:
        split = source.readers[name]()
        if self.settings.unlabelled == "background" and source.layout != "yolo":
            split = with_unlabelled_as_background(split, source, self.settings.exif)
        decoding = Decoding(self.settings.exif, self.settings.bit_depth)
        split = replace(split, name=name, synthetic=self.synthetic, decoding=decoding)
        if (mark := source.tree.root / MODEL_LABELLED).exists():
            notice = Problem(
                "model_labelled",
                mark.as_posix(),
                "a model wrote these labels; delete this file once they are corrected",
            )
            split = replace(split, problems=(*split.problems, notice))
        if lost := [problem for problem in split.problems if problem.kind == "unreadable_annotation"]:
            if not len(split) and name != "test":
                raise SsdError(f"the {name} split of {source.tree.root} has no images: {_cite(lost[0])}")
            log.warning("%d annotation files of the %s split cannot be read: %s", len(lost), name, _cite(lost[0]))
        return split if self.settings.as_given else classes.with_one_spelling(split)

    def _why_no(self, name: str) -> str:
        problems = [problem for part in self.parts(name) if part is not None for problem in part.problems]
        present = list(filter(self.has, _SPLITS))
        if problems or not present:
            first = f": {_cite(min(problems, key=lambda each: each.kind != 'orphan_label'))}" if problems else ""
            return f"the {name} split of {self.root} has no labelled images{first}"
        return f"{self.root} has no {name} split, only {' and '.join(self.split_names)}"


def open_dataset(settings: DataSettings) -> Dataset:
    """Recognise the layout of each folder of `settings.root`. Few annotations are read yet."""
    overridden = any(files.annotations or files.images for files in settings.splits().values())
    if settings.root is None:
        if settings.names or settings.reader or overridden:
            raise SsdError("data.root must be set as well, when data.names, data.reader or a split's files are given")
        settings = structs.replace(settings, as_given=True)
        return Dataset([open_source(cached_scenes(), settings)], settings, synthetic=True)
    if len(settings.root) > 1 and overridden:
        raise SsdError("a split's files can be given only for a data.root of one folder")
    return Dataset([open_source(root, settings) for root in dict.fromkeys(settings.root)], settings)


def _cite(problem: Problem) -> str:
    return f"{problem.file}: {problem.detail}"
