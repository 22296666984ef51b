"""A data set and a model: what the model remembers of its training, and the images that it may be scored on."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from msgspec import structs

from ssd.config.data import DataSettings
from ssd.core.media import IMAGE_SUFFIXES
from ssd.core.spec import ModelSpec, TrainingData
from ssd.core.structures import Decoding, Problem, Split
from ssd.data import memory
from ssd.data.classes import align, spelling_key
from ssd.data.dataset import Dataset, open_dataset
from ssd.data.holdout import held_out_by_name
from ssd.data.identity import named_in
from ssd.data.likeness import Album
from ssd.data.tree import split_named
from ssd.errors import SsdError
from ssd.system.files import read_result

log = logging.getLogger(__name__)

_MIN_FOUND = 0.5  # of a model's held-out images, for a folder to count as its own data


@dataclass(frozen=True)
class Scored:
    """Images to score a model on. Their labels index the model's classes, if it knows any of theirs."""

    split: Split
    seen: int | None = None  # how many of them it was trained on; None if it does not remember
    roots: Sequence[Path] = ()


def remember(dataset: Dataset, earlier: TrainingData | None) -> TrainingData:
    """What a model that is trained on `dataset` stores. `earlier` is that of the weights that it starts from."""
    trained_on, validated_on = b"", b""
    if dataset.is_surveyed:
        trained_on, validated_on = (memory.fingerprints(dataset.look(dataset.split(name))) for name in ("train", "val"))
    settings = dataset.settings
    return TrainingData(
        trained_on=trained_on + (earlier.trained_on if earlier else b""),
        validated_on=validated_on,
        held_out=dataset.held_out,
        val_fraction=settings.val_fraction,
        split_seed=settings.split_seed,
        classes=settings.classes,
        exif=settings.exif,
    )


def open_for(spec: ModelSpec, settings: DataSettings) -> Dataset:
    """The data set, read as the model's training data was, but for what `settings` say themselves."""
    data, inherits = spec.data or TrainingData(), settings.classes is None
    exif = data.exif if settings.exif == "auto" else settings.exif
    dataset = open_dataset(structs.replace(settings, classes=data.classes if inherits else settings.classes, exif=exif))
    dataset.check_classes = not inherits
    return dataset


def as_seen_by(split: Split, spec: ModelSpec, bit_depth: int | None = None) -> Split:
    """`split` with the model's labels, and with 16-bit images at the scale of its training."""
    return replace(align(split, spec.classes), decoding=Decoding(split.decoding.exif, bit_depth or spec.bit_depth))


def scored_split(dataset: Dataset, name: str, spec: ModelSpec, weights: Path) -> Scored:
    """`val` means images that the model has not learnt from. Any other split is taken as it is."""
    split = _validation_images(dataset, spec, weights) if name == "val" else _other_split(dataset, name, spec)
    lost = [problem for problem in split.problems if problem.kind == "unreadable_annotation"]
    if lost and not dataset.settings.as_given:
        raise SsdError(
            f"{len(lost)} label files of the {split.name} split cannot be read, first {lost[0].file}: "
            f"{lost[0].detail}. data.as_given=true scores the rest"
        )
    return with_overlap(dataset, replace(split, problems=(*split.problems, *_unlabelled(dataset, split))), spec)


def _unlabelled(dataset: Dataset, split: Split) -> list[Problem]:
    """The images in the split's folders that no annotation mentions."""
    known = {*split.path_names(), *(problem.file for problem in split.problems)}
    folders = {path.rpartition("/")[0] for path in split.path_names()}
    tree = dataset.sources[0].tree
    others = {f"{folder}/{name}" for folder in folders for name in tree.names(Path(folder), IMAGE_SUFFIXES)} - known
    if others:
        everything = dataset.split("all")
        others -= {*everything.path_names(), *(problem.file for problem in everything.problems)}
    return [Problem("unlabelled_image", path, "left out: no annotation names it") for path in sorted(others)]


def with_overlap(dataset: Dataset, split: Split, spec: ModelSpec) -> Scored:
    seen = None
    if spec.data and spec.data.trained_on:
        album = dataset.look(split)
        validated = memory.same_files(album, spec.data.validated_on)  # training kept their relatives out
        if dataset.settings.as_given:
            validated[:] = False
        resembles = _trained_on(album, spec.data) & ~validated
        seen = int((resembles | memory.same_files(album, spec.data.trained_on)).sum())
    split = replace(split, decoding=Decoding(split.decoding.exif, dataset.settings.bit_depth or spec.bit_depth))
    return Scored(align(split, spec.classes) if has_known_boxes(spec, split) else split, seen, dataset.roots)


def _trained_on(album: Album, data: TrainingData) -> np.ndarray:
    """Copies of training images; and their Roboflow siblings, if some picture shows that this is the same project."""
    found = memory.same_photos(album, data.trained_on)
    if found.any() or memory.same_photos(album, data.validated_on).any():
        found |= memory.same_names(album, data.trained_on)
    return found


def has_known_boxes(spec: ModelSpec, split: Split) -> bool:
    """Whether the split has a box of any class that the model knows."""
    known = set(map(spelling_key, spec.classes))
    return any(spelling_key(split.classes[label]) in known for label in set(split.labels.tolist()))


def calibration_split(dataset: Dataset, spec: ModelSpec, scored: Split) -> Split | None:
    """Training images that are not among those `scored`, if there are any."""
    if not dataset.has("train"):
        return None
    train = dataset.given("train")
    apart = train.subset(np.flatnonzero(~np.isin(train.paths, scored.paths)))
    return as_seen_by(apart if len(apart) else train, spec, dataset.settings.bit_depth)


def require_real_data(spec: ModelSpec, settings: DataSettings) -> None:
    if settings.root is None and not spec.synthetic:
        raise SsdError("give data.root=DIR: this model was not trained on the generated scenes, which are the default")


def _other_split(dataset: Dataset, name: str, spec: ModelSpec) -> Split:
    if name == "train" and spec.data and spec.data.held_out:
        train = dataset.given(name)
        return train.subset(np.flatnonzero(~memory.same_files(dataset.look(train), spec.data.validated_on)))
    return dataset.to_score(name)


def _validation_images(dataset: Dataset, spec: ModelSpec, weights: Path) -> Split:
    if spec.data and spec.data.held_out and (own := _own_split(dataset, spec.data)):
        return own
    if dataset.has("val"):
        return dataset.given("val")
    if not dataset.has("train"):
        return dataset.given("test")
    pool = dataset.given("train")
    if spec.data or split_named(dataset.roots[0].name) in ("val", "test"):
        log.info("The data has no validation split and is not this model's own, so all of it is scored")
        return replace(pool, name="all")
    listed = weights.absolute().parent.parent / "split.json"  # of the run that an old checkpoint or export is in
    held = named_in(pool, read_result(listed)["val"]) if listed.is_file() else np.empty(0, np.int64)
    if not len(held):
        log.warning("This model does not remember its images: those that data.split_seed holds out are scored")
        held = np.flatnonzero(held_out_by_name(pool, dataset.settings.val_fraction, dataset.settings.split_seed))
    return replace(pool.subset(held), name="val")


def _own_split(dataset: Dataset, data: TrainingData) -> Split | None:
    """The run's validation images, if this is the data that it held them out from."""
    pool = dataset.split("all")
    album = dataset.look(pool)
    held, trained = (memory.same_files(album, each) for each in (data.validated_on, data.trained_on))
    if held.sum() < memory.count(data.validated_on):  # the files may have been converted since
        trained |= _trained_on(album, data) & ~held
        held |= memory.same_photos(album, data.validated_on) & ~trained
    if not trained.any() or held.sum() < _MIN_FOUND * memory.count(data.validated_on) or not held.any():
        return None
    if dataset.has("val") and not (held | trained)[np.isin(pool.paths, dataset.given("val").paths)].any():
        return None  # it has gained a validation split, all new
    log.info("Scoring on %d images that this model's run held out", held.sum())
    return replace(pool.subset(np.flatnonzero(held)), name="val")
