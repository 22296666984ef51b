"""Plant mistakes in a split's labels, and count those that the audit ranks near the top.

    python benchmarks/label_audit.py WEIGHTS DATA [--split val]

A share of the boxes is corrupted, equally in each of the four ways. A mistake counts as found if a suspect of its kind
lies on it, among twice as many suspects as were planted. The labels' own mistakes compete for those places.
"""

import argparse
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
from tabulate import tabulate

from ssd.config.compose import compose
from ssd.core.overlap import ious
from ssd.core.structures import Split
from ssd.data.for_model import open_for, scored_split
from ssd.evaluation.suspects import Kind, Suspect, find_suspects
from ssd.evaluation.table import DetectionTable
from ssd.runtimes import open_runtime
from ssd.runtimes.scoring import detect_split

KINDS = get_args(Kind)


class Mistake(NamedTuple):
    kind: str
    image: int
    box: np.ndarray  # the one that was removed, or that the labels now hold


def plant(split: Split, share: float, rng: np.random.Generator) -> tuple[Split, list[Mistake]]:
    boxes, labels, owners = split.boxes.copy(), split.labels.copy(), split.box_images()
    count = round(share * len(boxes) / len(KINDS))
    missing, wrong, loose, copied = rng.choice(len(boxes), (len(KINDS), count), replace=False)
    labels[wrong] = (labels[wrong] + rng.integers(1, len(split.classes), count)) % len(split.classes)
    boxes[loose] = [loosened(boxes[row], split.sizes[owners[row]], rng) for row in loose]
    homes, extra = zip(*(misplaced(split, row, rng) for row in copied), strict=True)

    rows = np.concatenate([np.delete(np.arange(len(boxes)), missing), copied])
    new_boxes = np.concatenate([np.delete(boxes, missing, axis=0), extra])
    new_owners = np.concatenate([np.delete(owners, missing), homes])
    order = np.argsort(new_owners, kind="stable")
    offsets = np.concatenate([[0], np.bincount(new_owners, minlength=len(split)).cumsum()])
    corrupted = replace(replace(split, labels=labels).with_rows(rows[order], offsets), boxes=new_boxes[order])
    by_kind = {"missing": missing, "wrong_class": wrong, "loose_box": loose}
    mistakes = [Mistake(kind, owners[row], boxes[row]) for kind, chosen in by_kind.items() for row in chosen]
    return corrupted, mistakes + [Mistake("spurious", *place) for place in zip(homes, extra, strict=True)]


def loosened(box: np.ndarray, frame: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """With each side moved at random, to an IoU of 0.35 to 0.6."""
    while True:
        moved = (box + rng.uniform(-0.5, 0.5, 4) * np.tile(box[2:] - box[:2], 2)).clip(0, np.tile(frame, 2))
        if 0.35 <= ious(box[None], moved[None])[0, 0] <= 0.6:
            return moved


def misplaced(split: Split, row: int, rng: np.random.Generator) -> tuple[int, np.ndarray]:
    """A box of that one's relative size in any image, clear of its labels if that can be found."""
    relative = (split.boxes[row, 2:] - split.boxes[row, :2]) / split.sizes[split.box_images()[row]]
    for _ in range(1000):
        image, corner = int(rng.integers(len(split))), rng.random(2) * (1 - relative)
        box = np.concatenate([corner, corner + relative]) * np.tile(split.sizes[image], 2)
        if ious(box[None], split.boxes[split.rows(image)]).max(initial=0) < 0.1:
            break
        relative *= 0.99
    return image, box


def is_found(mistake: Mistake, suspects: list[Suspect]) -> bool:
    boxes = [each.label_box or each.model_box for each in suspects if (each.kind, each.image) == mistake[:2]]
    return bool(boxes) and ious(mistake.box[None], np.array(boxes)).max() >= 0.5


def shares_found(split: Split, found: DetectionTable, threshold: float, share: float, rounds: int) -> dict[str, float]:
    planted: Counter[str] = Counter()
    ranked: Counter[str] = Counter()
    for seed in range(rounds):
        corrupted, mistakes = plant(split.with_clean_boxes(), share, np.random.default_rng(seed))
        top = find_suspects(corrupted, found, threshold)[: 2 * len(mistakes)]
        planted.update(mistake.kind for mistake in mistakes)
        ranked.update(mistake.kind for mistake in mistakes if is_found(mistake, top))
    return {kind: ranked[kind] / planted[kind] for kind in KINDS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("weights", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="val")
    parser.add_argument("--share", type=float, default=0.05)
    parser.add_argument("--rounds", type=int, default=10)
    arguments = parser.parse_args()
    runtime = open_runtime(arguments.weights, throughput=True)
    dataset = open_for(
        runtime.spec, compose("audit", values={"weights": arguments.weights, "data.root": arguments.data}).data
    )
    split = scored_split(dataset, arguments.split, runtime.spec, arguments.weights).split
    found = DetectionTable.stack(detect_split(runtime, split))
    shares = shares_found(split, found, runtime.spec.score_threshold or 0.5, arguments.share, arguments.rounds)
    print(tabulate([shares], "keys", floatfmt=".0%"))


if __name__ == "__main__":
    main()
