"""At most three next steps, each drawn from a run's own evidence and given as a command."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ssd.config.files import read_settings
from ssd.core.structures import Split
from ssd.evaluation.metrics import Analysis, Metrics, NextStep
from ssd.report.run import Run, read_run

_MOST = 3
_MIN_EVALUATIONS, _MIN_RISE = 4, 0.03  # AP gained in the last third of a run
_TINY_SIDE, _TINY_SHARE, _POOR_RECALL = 12, 0.2, 0.8  # input pixels; of the objects; at the threshold
_MIN_CASES = 5  # fewer confusions or suspects are chance
_CONFUSED_SHARE = 0.15  # of a class's objects
_FEW_EXAMPLES = 50
_SUSPECT_SHARE = 0.01  # of the labels


@dataclass(frozen=True)
class _Evidence:
    run: Run
    folder: Path
    metrics: Metrics
    analysis: Analysis
    split: Split
    input_size: tuple[int, int] | None
    data: str  # the `data.root=` argument

    def retrain(self, *changes: str) -> str:
        if self.run.config:
            return shlex.join(["ssd", "train", "--config", str(self.folder / "config.yaml"), *changes])
        return shlex.join(["ssd", "train", f"weights={self.metrics.source.file}", self.data, *changes])

    def with_model(self, command: str, *arguments: str) -> str:
        return shlex.join(["ssd", command, f"weights={self.metrics.source.file}", *arguments])


def next_steps(
    folder: Path, metrics: Metrics, split: Split, input_size: tuple[int, int] | None, roots: Sequence[Path]
) -> list[NextStep]:
    """`folder` is the run's, or that of an evaluation alone. Nothing is said where nothing stands out."""
    if metrics.analysis is None or metrics.synthetic or not roots:
        return []
    listed = ",".join(f"'{root}'" if "," in str(root) else str(root) for root in roots)
    data = f"data.root={roots[0]}" if len(roots) == 1 else f"data.root=[{listed}]"
    evidence = _Evidence(read_run(folder), folder, metrics, metrics.analysis, split, input_size, data)
    rules = _still_rising, _too_small, _confused, _too_few_examples, _suspect_labels
    return list(filter(None, (rule(evidence) for rule in rules)))[:_MOST]


def _still_rising(evidence: _Evidence) -> NextStep | None:
    history = evidence.run.history
    if len(history) < _MIN_EVALUATIONS or not evidence.run.config:
        return None
    earlier, last = history[: math.ceil(2 * len(history) / 3)], history[-1]
    before = max(line.AP for line in earlier)
    if last.AP - before < _MIN_RISE:
        return None
    limits = read_settings(evidence.folder / "config.yaml")["train"]
    lifted = [f"train.{key}=null" for key in ("max_steps", "max_minutes", "target_ap") if limits.get(key)]
    reason = f"AP was still rising: from {before:.3f} to {last.AP:.3f} after epoch {earlier[-1].epoch:g}. Train longer."
    return NextStep(reason, evidence.retrain(f"train.epochs={2 * math.ceil(last.epoch)}", *lifted))


def _too_small(evidence: _Evidence) -> NextStep | None:
    if evidence.input_size is None:  # it sees tiles
        return None
    split, (height, width) = evidence.split.with_clean_boxes(), evidence.input_size
    shrink = np.sqrt(split.sizes.prod(axis=1, dtype=float) / (height * width))
    sides = np.sqrt((split.boxes[:, 2:] - split.boxes[:, :2]).prod(axis=1)) / shrink[split.box_images()]
    share, spare = np.mean(sides < _TINY_SIDE) if len(sides) else 0, float(np.median(shrink))
    if share < _TINY_SHARE or spare < 1.2 or (evidence.analysis.tally.recall or 0) >= _POOR_RECALL:
        return None
    larger = [32 * round(side * min(spare, 1.5) / 32) for side in (height, width)]
    reason = f"{share:.0%} of the objects are under {_TINY_SIDE} pixels wide at {width}x{height}. Use more pixels."
    return NextStep(reason, evidence.retrain(f"model.input_size=[{larger[0]},{larger[1]}]"))


def _confused(evidence: _Evidence) -> NextStep | None:
    cells = [
        cell for cell in evidence.analysis.confusion if cell.truth != cell.predicted and cell.truth and cell.predicted
    ]
    for cell in sorted(cells, key=lambda cell: -cell.count):
        boxes = evidence.metrics.per_class[str(cell.truth)].boxes
        if cell.count >= max(_MIN_CASES, _CONFUSED_SHARE * boxes):
            reason = (
                f"{cell.count} of the {boxes} {cell.truth} objects were taken for {cell.predicted}. "
                "See whether the labels mix them up; if the two need not be told apart, merge them with data.classes."
            )
            return NextStep(reason, evidence.with_model("audit", evidence.data, "data.split=all"))
    return None


def _too_few_examples(evidence: _Evidence) -> NextStep | None:
    check, overall = evidence.run.data, evidence.metrics.coco["AP"] or 0
    examples = check.splits["train"].per_class if check and "train" in check.splits else {}
    for name in sorted(examples, key=examples.__getitem__):
        own = evidence.metrics.per_class.get(name)
        if examples[name] < _FEW_EXAMPLES and own and own.AP is not None and overall * 0.6 > own.AP:
            reason = (
                f"{name} has {examples[name]} training examples and AP {own.AP:.3f}, against {overall:.3f} overall. "
                "Pre-label more photos of it, correct them, and join them with data.root=[A,B]."
            )
            return NextStep(reason, evidence.with_model("predict", "source=MORE_PHOTOS", "format=coco"))
    return None


def _suspect_labels(evidence: _Evidence) -> NextStep | None:
    count, boxes = evidence.analysis.suspect_labels, len(evidence.split.boxes)
    if count < max(_MIN_CASES, _SUSPECT_SHARE * boxes):
        return None
    reason = f"In {count} places the model firmly finds an object that the labels lack or name otherwise. Look at them."
    return NextStep(reason, evidence.with_model("audit", evidence.data))
