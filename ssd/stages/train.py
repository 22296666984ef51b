"""`ssd train`: the stages of a run, each of which is done once and kept."""

import logging
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ssd.checkpoint import detector_from, read_checkpoint
from ssd.config.export import ExportType
from ssd.config.train import TrainConfig
from ssd.data.checks.summary import check_before_training
from ssd.data.dataset import Dataset, open_dataset
from ssd.data.identity import fingerprint
from ssd.errors import SsdError
from ssd.reproduce.mlperf_log import MlperfLog, Submission
from ssd.stages.evaluate import evaluate_stage
from ssd.system import distributed
from ssd.system.files import plain
from ssd.system.hardware import pick_device
from ssd.training.events import Console, History, Sink, TensorBoard
from ssd.training.faults import explained
from ssd.training.loop import Trainer
from ssd.training.run_folder import RunFolder
from ssd.training.schedule import Schedule
from ssd.training.spare_cores import SpareCores
from ssd.training.start import initial_detector, recipe_of, trainable
from ssd.training.validation import scoring_batch_size, validate

log = logging.getLogger(__name__)


def run(config: TrainConfig) -> Path:
    """Returns the run's folder."""
    pick_device(config.device)
    clock_start = time.monotonic()
    dataset = open_dataset(config.data)
    settings = _settings(config)
    with ExitStack() as ownership, distributed.session():
        folder = distributed.on_first_rank(lambda: RunFolder.choose(config.resume or config.output_dir, settings))
        distributed.on_first_rank(lambda: ownership.enter_context(folder.claim(settings, bool(config.resume))))
        stages = distributed.on_first_rank(lambda: folder.remaining(config.stages))
        distributed.on_first_rank(lambda: folder.bind(_identity(dataset), settings))
        if "train" in stages:
            _train(config, dataset, folder, clock_start)
            distributed.on_first_rank(lambda: folder.finish("train"))
        if "evaluate" in stages:
            weights, batch_size = _weights(config, folder), scoring_batch_size(config.train)
            with explained(batch_size or 8):
                evaluate_stage(weights, dataset, config.evaluation, folder.path, config.device, batch_size)
            distributed.on_first_rank(lambda: folder.finish("evaluate"))
        with distributed.others_waiting():
            if distributed.rank() == 0:
                _deploy(stages, config, dataset, folder)
    if not stages:
        log.info("This run is complete, and nothing was changed.")
    log.info(_closing_words(folder))
    return folder.path


def _deploy(stages: list[str], config: TrainConfig, dataset: Dataset, folder: RunFolder) -> None:
    """These stages' libraries are imported only here, so that a GPU node can train without them."""
    try:
        if "export" in stages:
            from ssd.stages.export import export_stage

            export_stage(_weights(config, folder), dataset, config.export, folder.empty_folder_for("export"))
            folder.finish("export")
        if "benchmark" in stages:
            _benchmark(config, dataset, folder)
            folder.finish("benchmark")
    finally:  # the report also tells of an export that failed
        if "report" in stages:
            from ssd.report.page import write_report

            write_report(folder.path, dataset.split("val"))
            folder.finish("report")


def _benchmark(config: TrainConfig, dataset: Dataset, folder: RunFolder) -> None:
    from ssd.stages.benchmark import benchmark_stage

    files = [_weights(config, folder)]
    if "export" in folder.finished() and not config.export.raw:  # raw heads give no detections to time
        for target in (ExportType.OPENVINO, ExportType.ONNX):
            files += sorted(folder.path.glob(f"export/*{target.suffix}"))
    benchmark_stage(files, dataset, config.benchmark, folder.empty_folder_for("benchmark"), config.device)


def _weights(config: TrainConfig, folder: RunFolder) -> Path:
    weights = folder.best if folder.best.exists() else config.weights
    if weights is None:
        raise SsdError("there is no model yet: add train to stages, or give weights=FILE")
    return weights


def _train(config: TrainConfig, dataset: Dataset, folder: RunFolder, clock_start: float) -> None:
    cores = SpareCores()
    distributed.on_first_rank(lambda: check_before_training(dataset, folder.path))
    split = trainable(dataset.split("train"), config.train)
    latest = distributed.on_first_rank(folder.latest_checkpoint)
    checkpoint = read_checkpoint(latest) if latest else None
    if checkpoint and latest:
        detector = detector_from(checkpoint, latest)
    else:
        detector = initial_detector(config.model, split, config.weights, config.seed)
    sinks: list[Sink] = [cores]
    scoring = partial(validate, split=dataset.split("val"), settings=config.evaluation)
    recipe = recipe_of(config)
    if checkpoint:  # the batch stays, though the number of ranks may not; version 0.1 stored none and chose as for one
        as_for_one = Schedule.for_images(len(split), config.train, config.schedule).batch_size
        batch_size = checkpoint["training"].get("batch_size", as_for_one)
        recipe = replace(recipe, train=replace(recipe.train, batch_size=batch_size))
    trainer = Trainer(detector, split, scoring, recipe, folder.checkpoints, sinks)
    if checkpoint:
        trainer.restore(checkpoint["training"])
    log.info(trainer.describe())
    with closing(cores), ExitStack() as open_sinks:
        if distributed.rank() == 0:
            submission = Submission.of(config, _settings(config), dataset, trainer.schedule)
            mlperf_log = MlperfLog(folder.path / "mlperf.log", submission, clock_start)
            sinks += [Console(), History(folder.history), open_sinks.enter_context(closing(mlperf_log))]
            if config.train.tensorboard:
                sinks.append(TensorBoard(folder.path / "tensorboard"))
        trainer.fit(clock_start)


def _settings(config: TrainConfig) -> dict[str, Any]:
    """What `config.yaml` holds. Paths are made absolute, so that the run resumes from any folder."""
    settings: dict[str, Any] = plain(
        replace(
            config,
            weights=config.weights and config.weights.resolve(),
            data=replace(config.data, root=config.data.root and config.data.root.resolve()),
            model=replace(
                config.model, backbone_file=config.model.backbone_file and config.model.backbone_file.resolve()
            ),
        )
    )
    del settings["resume"], settings["output_dir"]
    return settings


def _identity(dataset: Dataset) -> dict[str, Any]:
    identity: dict[str, Any] = {"classes": list(dataset.classes)}
    for split in map(dataset.split, ("train", "val")):
        identity[split.name] = {"images": len(split), "boxes": len(split.boxes), "labels": fingerprint(split)[:16]}
    return identity


def _closing_words(folder: RunFolder) -> str:
    lines = [""]
    if "benchmark" in folder.finished():
        from ssd.benchmark.results import read_results
        from ssd.benchmark.tables import summary_table

        lines += [summary_table(read_results(folder.path / "benchmark" / "benchmark.json").rows), ""]
    files = [folder.best, *sorted(folder.path.glob("export/model*.xml")), folder.path / "report.html"]
    return "\n".join([*lines, f"Run: {folder.path}", *(f"  {file}" for file in files if file.exists())])
