"""The data check: what a data set holds and what is wrong with it, before any long work."""

import logging
from collections import defaultdict
from pathlib import Path

import msgspec
import numpy as np

from ssd.core.structures import Problem, Split
from ssd.data.checks.faults import box_problems, duplicates, image_problems
from ssd.data.classes import boxes_per_class
from ssd.data.dataset import Dataset
from ssd.data.identity import fingerprint, image_names
from ssd.errors import SsdError
from ssd.system.files import write_result

log = logging.getLogger(__name__)

_SIZE_RANGES = {"small": 0, "medium": 32**2, "large": 96**2}  # COCO's, by least area in source pixels
_PERCENTILES = (5, 50, 95)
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
    split: str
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

    root: Path
    layout: str
    synthetic: bool
    held_out: bool  # val was drawn from the training images
    decoded: tuple[str, ...]  # the splits in which every image was decoded
    classes: tuple[str, ...]
    splits: dict[str, SplitSummary]
    problems: list[Finding]
    default_box_coverage: Coverage | None = None


def check(dataset: Dataset, thorough: bool) -> DataCheck:
    """Thorough: every split, with every image decoded. Otherwise train and val, with val's images decoded."""
    splits = {name: dataset.split(name) for name in (dataset.split_names if thorough else ("train", "val"))}
    decoded = tuple(splits) if thorough else ("val",)
    findings = []
    for name, split in splits.items():
        suspects = range(len(split)) if name in decoded else np.flatnonzero(~split.sizes.all(axis=1)).tolist()
        problems = [*split.problems, *image_problems(split, suspects), *box_problems(split)]
        if name != "train" and "train" in splits:
            problems += duplicates(splits["train"], split) + _untrained_classes(splits["train"], split)
        findings += [Finding(name, problem.kind, problem.file, problem.detail) for problem in problems]
    summaries = {name: _summarise(split) for name, split in splits.items()}
    return DataCheck(
        dataset.root, dataset.layout, dataset.synthetic, dataset.held_out, decoded, dataset.classes, summaries, findings
    )


def check_before_training(dataset: Dataset, folder: Path) -> DataCheck:
    """Log the quick check, save it and any held-out image list in `folder`, and refuse what would fail late."""
    result = check(dataset, thorough=False)
    write_result(folder / "data_check.json", result)
    if dataset.held_out:
        write_result(folder / "split.json", {name: image_names(dataset.split(name)) for name in result.splits})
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
            return f"the {name} split has no usable box"
    return None


def describe_data(result: DataCheck) -> str:
    source = "generated scenes (synthetic)" if result.synthetic else f"{result.root} ({result.layout.upper()})"
    counts = (f"{name} {s.images:,} images, {s.boxes:,} boxes" for name, s in result.splits.items())
    return f"Data: {source}; {len(result.classes)} classes; {'; '.join(counts)}"


def describe_problems(result: DataCheck, examples: int) -> list[str]:
    """A count for each split and kind of problem, with its first `examples`."""
    groups = defaultdict(list)
    for finding in result.problems:
        groups[finding.split, finding.kind].append(finding)
    lines = []
    for (split, kind), findings in groups.items():
        lines.append(f"  {split}: {len(findings)} x {kind.replace('_', ' ')}")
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
