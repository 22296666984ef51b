"""The data check: what a data set holds and what is wrong with it, before any long work."""

import logging
from collections import defaultdict
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np

from ssd.core.structures import Problem, Split
from ssd.data.checks.faults import box_problems, decoding_problems, image_problems
from ssd.data.checks.ledger import Ledger, account
from ssd.data.classes import boxes_per_class, chosen, spelling_key
from ssd.data.dataset import Dataset
from ssd.data.identity import fingerprint, image_names
from ssd.data.joining import joined
from ssd.errors import SsdError
from ssd.system.files import write_result

log = logging.getLogger(__name__)

_SIZE_RANGES = {"small": 0, "medium": 32**2, "large": 96**2}  # COCO's, by least area in source pixels
_PERCENTILES = (5, 50, 95)
_MANY_BOXES = 20
_LOST = ("missing_image", "unreadable_image", "unreadable_annotation")  # each costs a whole image


class SplitSummary(msgspec.Struct, frozen=True):
    images: int
    boxes: int  # as annotated, bad ones included
    background_images: int
    crowd_boxes: int
    difficult_boxes: int
    per_class: dict[str, int]
    size_ranges: dict[str, int]
    box_side_percentiles: dict[str, float]  # of sqrt(width x height), in source pixels
    fingerprint: str


class Finding(msgspec.Struct, frozen=True):
    split: str  # `none` for a file that is in no split
    kind: str
    file: str
    detail: str


class Coverage(msgspec.Struct, frozen=True):
    """The share of training objects that some default box overlaps by at least `min_iou`."""

    input_size: tuple[int, int]  # (height, width)
    min_iou: float
    share: float
    per_class: dict[str, float]


class DataCheck(msgspec.Struct, frozen=True):
    """`data_check.json`."""

    root: str
    layout: str
    synthetic: bool
    held_out: bool  # val was drawn from the training images
    decoded: tuple[str, ...]  # the splits in which every image was decoded
    classes: tuple[str, ...]
    splits: dict[str, SplitSummary]
    problems: list[Finding]
    default_box_coverage: Coverage | None = None
    ledger: Ledger | None = None  # version 0.1 kept none


def check(dataset: Dataset, thorough: bool) -> DataCheck:
    """Thorough: every image is decoded. Otherwise val's are, and any other that looks unreadable."""
    splits = _readable_splits(dataset)
    decoded = tuple(splits) if thorough else ("val",)
    has_sizes = "yolo" not in dataset.layout and "kitti" not in dataset.layout
    problems: dict[str, list[Problem]] = {}
    for name, split in splits.items():
        suspects = ~split.sizes.all(axis=1) | (name in decoded)
        problems[name] = list(split.problems)
        if name != "test" and (thorough or dataset.is_surveyed):
            album = dataset.look(split)
            suspects |= album.looks["digest"] == 0
            problems[name] += decoding_problems(album, has_sizes)
        problems[name] += image_problems(split, np.flatnonzero(suspects).tolist()) + box_problems(split)
        if name != "train" and "train" in splits:
            problems[name] += _untrained_classes(splits["train"], split)
    # A split of which no image is left still has its problems, and its files.
    emptied = [part for name in splits for part in dataset.parts(name) if part is not None and not dataset.has(name)]
    problems["none"] = [problem for part in emptied for problem in part.problems] + _classes_of_one_set(dataset)
    ledger, unused = account(dataset.sources, [*splits.values(), *emptied], chain(*problems.values()))
    problems["none"] += unused
    findings = [Finding(name, each.kind, each.file, each.detail) for name, found in problems.items() for each in found]
    return DataCheck(
        root=dataset.root,
        layout=dataset.layout,
        synthetic=dataset.synthetic,
        held_out=dataset.held_out,
        decoded=decoded,
        classes=dataset.classes,
        splits={name: _summarise(split) for name, split in splits.items()},
        problems=findings,
        ledger=ledger,
    )


def _readable_splits(dataset: Dataset) -> dict[str, Split]:
    """The ledger names the files of a test split that cannot be read."""
    names = [name for name in ("train", "val") if dataset.has(name) or dataset.has("train")]
    return {name: dataset.split(name) for name in [*names, *["test"] * dataset.can_read("test")]}


def _classes_of_one_set(dataset: Dataset) -> list[Problem]:
    """Where sets are joined, any object of a class that one of them did not label is taught as background."""
    if len(dataset.sources) == 1 or not dataset.has("train"):
        return []
    problems = []
    for root, part in zip(dataset.roots, dataset.parts("train"), strict=True):
        if part:
            own = chosen(part, dataset.settings.classes) if isinstance(dataset.settings.classes, dict) else part
            labelled = set(map(spelling_key, own.classes))
            if lacking := [name for name in dataset.classes if spelling_key(name) not in labelled]:
                detail = (
                    f"it has no class {', '.join(lacking[:8])}, so any such object in its images counts as background"
                )
                problems.append(Problem("class_not_in_every_set", str(root), detail))
    return problems


def check_before_training(dataset: Dataset, folder: Path) -> DataCheck:
    """Log the quick check, save it and any held-out image list in `folder`, and refuse what would fail late."""
    result = check(dataset, thorough=False)
    write_result(folder / "data_check.json", result)
    if dataset.held_out:
        train, val = dataset.split("train"), dataset.split("val")
        names = image_names(joined([train, val], "both"))
        write_result(folder / "split.json", {"train": names[: len(train)], "val": names[len(train) :]})
    log.info("\n".join([describe_data(result), *describe_problems(result, examples=1)]))
    if reason := refusal(result):
        raise SsdError(f"{reason}. {folder / 'data_check.json'} lists every problem")
    return result


def unreadable_allowed(images: int) -> int:
    """How many of this many training images may be passed over."""
    return min(max(5, images // 100), images // 2)


def refusal(result: DataCheck) -> str | None:
    """Why training on this data would fail or mislead, if it would."""
    for name in ("train", "val"):
        if name not in result.splits:
            return f"there is no {name} split"
        summary = result.splits[name]
        lost = [found for found in result.problems if found.split == name and found.kind in _LOST]
        if len(lost) > (unreadable_allowed(summary.images) if name == "train" else 0):
            return f"{len(lost)} of the {name} images cannot be used, first {lost[0].file}: {lost[0].detail}"
        if not summary.box_side_percentiles:
            return f"the {name} split has no usable box{_first_bad_box(result, name)}"
        if summary.box_side_percentiles["p95"] <= 1:
            return f"the boxes of the {name} split are a pixel wide at most: they look like fractions, not pixels"
        if summary.boxes >= _MANY_BOXES and sum(summary.size_ranges.values()) < summary.boxes / 2:
            return f"most boxes of the {name} split are unusable{_first_bad_box(result, name)}"
    return None


def _first_bad_box(result: DataCheck, split: str) -> str:
    faults = [
        each for each in result.problems if each.split == split and ("box" in each.kind or each.kind == "bad_record")
    ]
    if not faults:
        return ""
    in_pixels = "yolo" in result.layout and faults[0].kind == "box_outside_image"
    hint = ". YOLO's numbers are fractions of the image, and these look like pixels" if in_pixels else ""
    return f", first {faults[0].file}: {faults[0].kind.replace('_', ' ')}, {faults[0].detail}{hint}"


def describe_data(result: DataCheck) -> str:
    source = "generated scenes (synthetic)" if result.synthetic else f"{result.root} ({result.layout.upper()})"
    counts = (f"{name} {s.images:,} images, {s.boxes:,} boxes" for name, s in result.splits.items())
    line = f"Data: {source}; {len(result.classes)} classes; {'; '.join(counts)}"
    return line if result.synthetic or not result.ledger else f"{line}\n{_describe_ledger(result.ledger)}"


def _describe_ledger(ledger: Ledger) -> str:
    def listed(counts: dict[str, int]) -> str:
        return ", ".join(f"{count:,} {kind if count > 1 else kind[:-1]}" for kind, count in counts.items() if count)

    ours = f"; passed over as our own results: {len(ledger.own_results)}" if ledger.own_results else ""
    return f"Files used: {listed(ledger.used)}. Left out: {listed(ledger.left_out) or 'none'}{ours}"


def describe_problems(result: DataCheck, examples: int) -> list[str]:
    """A count for each split and kind of problem, with its first `examples`."""
    groups = defaultdict(list)
    for finding in result.problems:
        groups[finding.split, finding.kind].append(finding)
    lines = []
    for (split, kind), findings in groups.items():
        lines.append(f"  {'in no split' if split == 'none' else split}: {len(findings):,} x {kind.replace('_', ' ')}")
        lines += [f"    {f.file.removeprefix(f'{result.root}/')}: {f.detail}" for f in findings[:examples]]
    return lines


def _summarise(split: Split) -> SplitSummary:
    clean = split.with_clean_boxes()
    sides = np.sqrt((clean.boxes[:, 2:] - clean.boxes[:, :2]).prod(axis=1))
    ranges, _ = np.histogram(clean.areas, [*_SIZE_RANGES.values(), np.inf])
    return SplitSummary(
        images=len(split),
        boxes=len(split.boxes),
        background_images=int((np.diff(split.offsets) == 0).sum()),
        crowd_boxes=int(split.crowd.sum()),
        difficult_boxes=int(split.difficult.sum()),
        per_class=boxes_per_class(split),
        size_ranges=dict(zip(_SIZE_RANGES, ranges.tolist(), strict=True)),
        box_side_percentiles={f"p{q}": round(float(np.percentile(sides, q)), 1) for q in _PERCENTILES if len(sides)},
        fingerprint=fingerprint(split),
    )


def _untrained_classes(train: Split, other: Split) -> list[Problem]:
    trained = boxes_per_class(train)
    return [
        Problem("class_without_examples", other.name, f"{name!r} has {count} boxes here and none in train")
        for name, count in boxes_per_class(other).items()
        if count and trained.get(name) == 0
    ]
