"""`ssd evaluate`, and the stage of the same name in `ssd train`.

Scoring a detections file needs no decoder, runtime or page, so those are imported where they are used.
"""

import logging
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from ssd.config.evaluate import EvaluateConfig
from ssd.config.evaluation import EvaluationSettings
from ssd.core.structures import Split
from ssd.data.classes import align
from ssd.data.layouts.coco_file import read_coco
from ssd.errors import SsdError
from ssd.evaluation.measure import measure, summary
from ssd.evaluation.metrics import Metrics, Source
from ssd.evaluation.results_file import read_detections, write_detections
from ssd.evaluation.table import DetectionTable
from ssd.runtimes import open_runtime
from ssd.system import distributed
from ssd.system.files import new_output_dir, write_result

if TYPE_CHECKING:
    from ssd.data.dataset import Dataset
    from ssd.runtimes.base import Runtime

log = logging.getLogger(__name__)


def run(config: EvaluateConfig) -> Metrics:
    with distributed.session():
        if detections := config.detections:
            return distributed.on_first_rank(lambda: _evaluate_file(detections, config))
        assert config.weights
        runtime = open_runtime(config.weights, throughput=True, **config.runtime_options())
        split = _open_split(config)
        folder = distributed.on_first_rank(lambda: new_output_dir(config.output_dir, "evaluate"))
        metrics = _evaluate_model(config.weights, runtime, split, config.evaluation, folder)
        distributed.on_first_rank(lambda: _finish(metrics, split, folder))
        return metrics


def evaluate_stage(
    weights: Path,
    dataset: "Dataset",
    settings: EvaluationSettings,
    folder: Path,
    device: str = "auto",
    batch_size: int | None = None,
) -> Metrics:
    """Score on the validation split, in fp32, into `folder`. Under torchrun, call it on every rank."""
    runtime = open_runtime(weights, device=device, throughput=True, batch_size=batch_size)
    return _evaluate_model(weights, runtime, dataset.split("val"), settings, folder)


def _evaluate_model(
    weights: Path, runtime: "Runtime", split: Split, settings: EvaluationSettings, folder: Path
) -> Metrics:
    from ssd.runtimes.scoring import detect_split

    split = align(split, runtime.spec.classes)
    found = distributed.map_shards(lambda shard: detect_split(runtime, split.subset(shard)), len(split))

    def record() -> Metrics:
        table = DetectionTable.stack(found)
        write_detections(folder / "detections.json", table, split)
        source = Source(str(weights), runtime.name, runtime.device, runtime.precision, runtime.spec.trained)
        return _record(measure(split, table, source, settings), folder)

    return distributed.on_first_rank(record)


def _evaluate_file(detections: Path, config: EvaluateConfig) -> Metrics:
    split = _open_split(config)
    table = read_detections(detections, split)
    folder = new_output_dir(config.output_dir, "evaluate")
    shutil.copyfile(detections, folder / "detections.json")
    metrics = _record(measure(split, table, Source(str(detections)), config.evaluation), folder)
    _finish(metrics, None if config.annotations else split, folder)
    return metrics


def _open_split(config: EvaluateConfig) -> Split:
    if config.annotations:
        split = read_coco(config.annotations)
    else:
        from ssd.data.dataset import open_dataset

        split = open_dataset(config.data).split(config.data.split)
    if not (len(split) and split.classes):
        raise SsdError(f"{config.annotations or config.data.root} has no {split.name} images or no classes to score")
    if dropped := [problem for problem in split.problems if problem.kind == "bad_record"]:
        log.warning(
            "%d annotations cannot be scored. The first, in %s: %s",
            len(dropped),
            dropped[0].file,
            dropped[0].detail,
        )
    return split


def _record(metrics: Metrics, folder: Path) -> Metrics:
    write_result(folder / "metrics.json", metrics)
    log.info(summary(metrics))
    return metrics


def _finish(metrics: Metrics, pictures: Split | None, folder: Path) -> None:
    if metrics.analysis:
        from ssd.report.page import write_report

        write_report(folder, pictures)
    log.info("wrote %s to %s", ", ".join(sorted(path.name for path in folder.iterdir())), folder)
