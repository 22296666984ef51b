"""From detections to `Metrics`, and from those to a few lines for the terminal."""

from collections.abc import Sequence

import numpy as np

from ssd.config.evaluation import EvaluationSettings
from ssd.core.structures import Split
from ssd.evaluation.analysis import analyse
from ssd.evaluation.coco import defined_mean, detection_limit, score
from ssd.evaluation.metrics import ClassScore, Metrics, NextStep, Source
from ssd.evaluation.table import DetectionTable
from ssd.evaluation.voc import mean_average_precision

_WEAKEST = 5  # classes named in the summary


def measure(split: Split, found: DetectionTable, source: Source, settings: EvaluationSettings) -> Metrics:
    scores = score(split, found, settings.engine, settings.max_detections)
    boxes = np.bincount(split.labels[~(split.crowd | split.difficult)], minlength=len(split.classes))
    detections = np.bincount(found.labels, minlength=len(split.classes))
    wants_analysis = source.runtime is not None if settings.analysis is None else settings.analysis
    return Metrics(
        coco=scores.coco,
        source=source,
        split=split.name,
        images=len(split),
        synthetic=split.synthetic,
        engine=settings.engine,
        max_detections=detection_limit(split, settings.max_detections),
        per_class={
            name: ClassScore(ap, defined_mean(scores.precision[0, :, label]), int(boxes[label]), int(detections[label]))
            for label, (name, ap) in enumerate(scores.per_class.items())
        },
        analysis=analyse(split, found, scores, settings) if wants_analysis else None,
        voc_mAP=mean_average_precision(split, found) if settings.voc else None,
    )


def fraction(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"


def summary(metrics: Metrics) -> str:
    caveats = f" ({'; '.join(metrics.caveats)})" if metrics.caveats else ""
    lines = [
        f"{metrics.source.file} on {metrics.images:,} {metrics.split} images{caveats}",
        "".join(f"{name:>7}" for name in metrics.coco),
        "".join(f"{fraction(value):>7}" for value in metrics.coco.values()),
    ]
    if metrics.voc_mAP is not None:
        lines.append(f"VOC 2007 11-point mAP: {metrics.voc_mAP:.3f}")
    ranked = sorted((each.AP, name) for name, each in metrics.per_class.items() if each.AP is not None)
    if len(ranked) > 1:
        heading = "lowest AP by class" if len(ranked) > _WEAKEST else "AP by class"
        lines.append(f"{heading}: " + ", ".join(f"{name} {ap:.3f}" for ap, name in ranked[:_WEAKEST]))
    if analysis := metrics.analysis:
        if analysis.AP_interval:
            lines.append("95% interval of AP: {:.3f} to {:.3f}".format(*analysis.AP_interval))
        if analysis.threshold is not None:
            tally = analysis.tally
            causes = ", ".join(f"{count} {cause}" for cause, count in analysis.false_by_cause.items())
            lines += [
                f"best F1 {analysis.F1:.3f} at threshold {analysis.threshold:.3f}: "
                f"precision {fraction(tally.precision)}, recall {fraction(tally.recall)}",
                f"{tally.found} found, {tally.missed} missed, {tally.false} false ({causes})",
            ]
        stored = metrics.source.min_score
        if stored is not None and analysis.threshold is not None and f"{stored:.3f}" != f"{analysis.threshold:.3f}":
            lines.append(f"predict uses the model's own min_score, {stored:.3f}, which was chosen in its training run")
    return "\n".join(lines)


def describe_next_steps(steps: Sequence[NextStep]) -> str:
    lines = (f"  {number}. {step.reason}\n     {step.command}" for number, step in enumerate(steps, 1))
    return "\n".join(["Next steps:", *lines])
