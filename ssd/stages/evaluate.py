"""`ssd evaluate`, and the stage of the same name in `ssd train`.

Scoring a detections file needs no decoder, runtime or page, so those are imported where they are used.
"""

import logging
import shutil
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ssd.config.evaluate import EvaluateConfig
from ssd.config.evaluation import EvaluationSettings
from ssd.core.structures import Split
from ssd.data.classes import align
from ssd.data.layouts.coco_file import read_coco
from ssd.errors import SsdError
from ssd.evaluation.measure import describe_next_steps, measure, summary
from ssd.evaluation.metrics import Metrics, Source
from ssd.evaluation.results_file import read_detections, write_detections
from ssd.evaluation.table import DetectionTable
from ssd.runtimes import open_runtime
from ssd.system import distributed
from ssd.system.files import new_output_dir, replacing, write_result

if TYPE_CHECKING:
    from ssd.data.for_model import Scored
    from ssd.runtimes.base import Runtime

log = logging.getLogger(__name__)

_BEAR_ON_THE_SCORE = (
    "model_labelled",
    "bad_record",
    "unlabelled_image",
    "orphan_label",
    "shared_label_file",
    "repeated_box",
    "unreadable_annotation",
    "shared_video",
)


def run(config: EvaluateConfig) -> Metrics:
    with distributed.session():
        if detections := config.detections:
            return distributed.on_first_rank(lambda: _evaluate_file(detections, config))
        assert config.weights
        return _evaluate_weights(config.weights, config)


def objective(metrics: Metrics) -> float:
    return metrics.coco["AP"] or 0.0


def evaluate_stage(
    weights: Path,
    scored: "Scored",
    settings: EvaluationSettings,
    folder: Path,
    device: str = "auto",
    batch_size: int | None = None,
) -> Metrics:
    """Score in fp32, into `folder`. Under torchrun, call it on every rank."""
    runtime = open_runtime(weights, device=device, throughput=True, batch_size=batch_size)
    source = Source(str(weights), runtime.name, runtime.device, runtime.precision, runtime.spec.trained)
    return _evaluate_model(source, runtime, scored, settings, folder)


def _evaluate_weights(weights: Path, config: EvaluateConfig) -> Metrics:
    from ssd.data.for_model import has_known_boxes, open_for, require_real_data, scored_split

    nms: dict[str, Any] = {"iou": config.iou, "max_detections": config.max_detections, "agnostic": config.agnostic}
    options = nms | config.runtime_options()
    runtime = open_runtime(weights, throughput=True, backbone=config.backbone, adapter=config.adapter, **options)
    runtime.require_class_names()
    spec = runtime.spec
    require_real_data(spec, config.data)
    scored = scored_split(open_for(spec, config.data), config.data.split, spec, weights)
    _check_scorable(scored.split, "the data")
    if len(scored.split.boxes) and not has_known_boxes(spec, scored.split):
        ours, theirs = (", ".join(names[:8]) for names in (spec.classes, scored.split.classes))
        raise SsdError(
            f"the data has no box of a class that the model knows ({ours}), only of {theirs}: data.classes renames them"
        )
    folder = distributed.on_first_rank(lambda: new_output_dir(config.output_dir, "evaluate"))
    source = Source(str(weights), runtime.name, runtime.device, runtime.precision, spec.trained, spec.score_threshold)
    metrics = _evaluate_model(source, runtime, scored, config.evaluation, folder)
    distributed.on_first_rank(lambda: _finish(metrics, scored.split, folder))
    return metrics


def _evaluate_model(
    source: Source, runtime: "Runtime", scored: "Scored", settings: EvaluationSettings, folder: Path
) -> Metrics:
    from ssd.report.advice import next_steps
    from ssd.runtimes.scoring import detect_split

    split = align(scored.split, runtime.spec.classes)
    found = distributed.map_shards(lambda shard: detect_split(runtime, split.subset(shard)), len(split))

    def record() -> Metrics:
        table = DetectionTable.stack(found)
        write_detections(folder / "detections.json", table, split)
        metrics = measure(split, table, source, settings)
        # They are commands that train or audit one of our models.
        seen_at = None if runtime.spec.tile else runtime.spec.input_size
        steps = [] if runtime.foreign else next_steps(folder, metrics, split, seen_at, scored.roots)
        problems = dict(Counter(each.kind for each in split.problems if each.kind in _BEAR_ON_THE_SCORE))
        return _record(replace(metrics, problems=problems, trained_on=scored.seen, next_steps=tuple(steps)), folder)

    return distributed.on_first_rank(record)


def _evaluate_file(detections: Path, config: EvaluateConfig) -> Metrics:
    split = _open_split(config)
    table = read_detections(detections, split)
    folder = new_output_dir(config.output_dir, "evaluate")
    with replacing(folder / "detections.json") as scratch:
        shutil.copyfile(detections, scratch)
    metrics = _record(measure(split, table, Source(str(detections)), config.evaluation), folder)
    _finish(metrics, None if config.annotations else split, folder)
    return metrics


def _open_split(config: EvaluateConfig) -> Split:
    """The truth for a detections file."""
    if config.annotations:
        form = None if config.data.coco_boxes == "auto" else config.data.coco_boxes
        split = read_coco(config.annotations, form=form)
    else:
        from ssd.data.dataset import open_dataset

        split = open_dataset(config.data).to_score(config.data.split)
    _check_scorable(split, config.annotations or "the data")
    return split


def _check_scorable(split: Split, source: Path | str) -> None:
    if not (len(split) and split.classes):
        raise SsdError(f"{source} has no {split.name} images or no classes to score")
    for kind, count in Counter(each.kind for each in split.problems if each.kind in _BEAR_ON_THE_SCORE).items():
        first = next(each for each in split.problems if each.kind == kind)
        log.warning("%d x %s. The first, %s: %s", count, kind.replace("_", " "), first.file, first.detail)


def _record(metrics: Metrics, folder: Path) -> Metrics:
    write_result(folder / "metrics.json", metrics)
    log.info(summary(metrics))
    return metrics


def _finish(metrics: Metrics, pictures: Split | None, folder: Path) -> None:
    if metrics.analysis:
        from ssd.report.page import write_report

        write_report(folder, pictures)
    log.info("wrote %s to %s", ", ".join(sorted(path.name for path in folder.iterdir())), folder)
    if metrics.next_steps:
        log.info("\n%s", describe_next_steps(metrics.next_steps))
