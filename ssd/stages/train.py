"""`ssd train`: the stages of a run, each of which is done once and kept."""

import logging
import shutil
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ssd.checkpoint import detector_from, load_detector, read_checkpoint, save_detector
from ssd.config.compose import compose
from ssd.config.export import ExportType
from ssd.config.files import flatten
from ssd.config.train import TrainConfig
from ssd.core.spec import ModelSpec
from ssd.core.structures import Split
from ssd.data.checks.summary import check_before_training
from ssd.data.dataset import Dataset, open_dataset
from ssd.data.for_model import Scored, as_seen_by, remember, scored_split, with_overlap
from ssd.data.identity import fingerprint
from ssd.data.tiles import write_tiles
from ssd.data.unlabelled import without_partly_labelled
from ssd.errors import SsdError
from ssd.evaluation.measure import describe_next_steps
from ssd.evaluation.metrics import NextStep
from ssd.models.own_backbone import providing
from ssd.reproduce.mlperf_log import MlperfLog, Submission
from ssd.reproduce.results import REFERENCES, reference_name
from ssd.stages.evaluate import evaluate_stage
from ssd.system import distributed
from ssd.system.files import plain, read_history, read_result
from ssd.system.hardware import pick_device
from ssd.training.callbacks import Callback, Console, History
from ssd.training.faults import explained
from ssd.training.loop import Trainer
from ssd.training.run_folder import RunFolder
from ssd.training.spare_cores import SpareCores
from ssd.training.start import initial_detector, recipe_of, resumed_recipe, trainable
from ssd.training.trackers import MlFlow, TensorBoard
from ssd.training.validation import scoring_batch_size, validate

log = logging.getLogger(__name__)


def run(config: TrainConfig) -> Path:
    """Returns the run's folder."""
    pick_device(config.device)
    clock_start = time.monotonic()
    dataset = open_dataset(config.data)
    settings = stored_settings(config)
    with ExitStack() as ownership, distributed.session(), providing(config.model.backbone):
        folder = distributed.on_first_rank(lambda: RunFolder.choose(config.resume or config.output_dir, settings))
        distributed.on_first_rank(lambda: ownership.enter_context(folder.claim(settings, bool(config.resume))))
        if folder.split_file.exists() and folder.has_other_data(_identity(dataset)):
            dataset.divide_as(read_result(folder.split_file))
        identity = _identity(dataset)
        stages = distributed.on_first_rank(lambda: folder.plan(identity, settings))
        if "train" in stages:
            _train(config, dataset, folder, clock_start)
            distributed.on_first_rank(lambda: folder.finish("train"))
        if later := [stage for stage in stages if stage != "train"]:
            _after_training(later, config, dataset, folder)
    if not stages:
        log.info("This run is complete, and nothing was changed.")
    log.info(_closing_words(folder))
    return folder.path


def objective(run_folder: Path) -> float | None:
    """What a sweeper maximises: the validation AP."""
    if (run_folder / "metrics.json").exists():
        return read_result(run_folder / "metrics.json")["coco"]["AP"] or 0.0
    history = read_history(run_folder) if (run_folder / "history.jsonl").exists() else []
    return max((line["AP"] for line in history), default=None)


def stored_settings(config: TrainConfig) -> dict[str, Any]:
    """What `config.yaml` holds. Paths are made absolute, so that the run resumes from any folder."""
    settings: dict[str, Any] = plain(config)
    del settings["resume"], settings["output_dir"]
    roots = [str(root.resolve()) for root in config.data.root or ()]
    settings["data"]["root"] = roots[0] if len(roots) == 1 else roots or None
    settings["weights"] = config.weights and str(config.weights.resolve())
    settings["model"]["backbone_file"] = config.model.backbone_file and str(config.model.backbone_file.resolve())
    return settings


def published_recipe(config: TrainConfig) -> dict[str, Any] | None:
    """The plain config of the published training result that this run is held to, if there is one."""
    name = reference_name(config.name, config.model.architecture)
    if name not in REFERENCES or REFERENCES[name].training is None:
        return None
    return plain(compose("train", [f"+experiment={name}"]))


def _train(config: TrainConfig, dataset: Dataset, folder: RunFolder, clock_start: float) -> None:
    cores = SpareCores()
    distributed.on_first_rank(lambda: check_before_training(dataset, folder.path))
    split = dataset.split("train")
    split = trainable(split if dataset.settings.as_given else without_partly_labelled(split), config.train)
    recipe = recipe_of(config)
    latest = distributed.on_first_rank(folder.latest_checkpoint)
    checkpoint = read_checkpoint(latest) if latest else None
    if checkpoint and latest:
        detector = detector_from(checkpoint, latest)
        recipe = resumed_recipe(recipe, len(split), checkpoint["training"])
    else:
        detector = initial_detector(config.model, split, config.weights, config.seed)
        detector.spec = replace(detector.spec, data=remember(dataset, detector.spec.data))
    scoring = partial(validate, split=as_seen_by(dataset.split("val"), detector.spec), settings=config.evaluation)
    callbacks: list[Callback] = [cores]
    split = _as_trained_on(split, detector.spec, folder)
    trainer = Trainer(detector, split, scoring, recipe, folder.checkpoints, callbacks)
    if checkpoint:
        trainer.restore(checkpoint["training"])
    log.info(trainer.describe())
    with closing(cores), ExitStack() as stack:
        if distributed.rank() == 0:
            settings = stored_settings(config)
            submission = Submission.of(config, settings, published_recipe(config), dataset, trainer.schedule)
            mlperf_log = stack.enter_context(closing(MlperfLog(folder.path / "mlperf.log", submission, clock_start)))
            callbacks += [Console(), History(folder.history), mlperf_log]
            if config.train.tensorboard:
                callbacks.append(TensorBoard(folder.path / "tensorboard"))
            if config.train.mlflow:
                callbacks.append(stack.enter_context(closing(MlFlow(folder.path, config.name, flatten(settings)))))
            callbacks += [code.instance() for code in config.callbacks]
        trainer.fit(clock_start)
    distributed.on_first_rank(lambda: shutil.rmtree(folder.tiles, ignore_errors=True))


def _as_trained_on(split: Split, spec: ModelSpec, folder: RunFolder) -> Split:
    split = as_seen_by(split, spec)
    if spec.tile is None:
        return split
    tiles = distributed.on_first_rank(partial(write_tiles, split, spec.tile, folder.tiles))
    log.info(
        f"Training on {len(tiles):,} views of the photos, whole and in tiles of {spec.tile} pixels, so that small "
        "objects stay visible. Scoring and prediction use tiles too; model.tile=null turns them off"
    )
    return tiles


def _after_training(stages: list[str], config: TrainConfig, dataset: Dataset, folder: RunFolder) -> None:
    weights = folder.best if folder.best.exists() else config.weights
    if weights is None:
        raise SsdError("there is no model yet: add train to stages, or give weights=FILE")
    spec = load_detector(weights).spec
    if weights == folder.best:
        scored = with_overlap(dataset, dataset.split("val"), spec)
    else:
        scored = scored_split(dataset, "val", spec, weights)
    if "evaluate" in stages:
        batch_size = scoring_batch_size(config.train)
        with explained(batch_size or 8):
            metrics = evaluate_stage(weights, scored, config.evaluation, folder.path, config.device, batch_size)
        if weights == folder.best and metrics.analysis and metrics.analysis.threshold != spec.score_threshold:
            threshold = metrics.analysis.threshold
            stages = distributed.on_first_rank(lambda: _store_threshold(threshold, stages, folder))
        distributed.on_first_rank(lambda: folder.finish("evaluate"))
    with distributed.others_waiting():
        if distributed.rank() == 0:
            _deploy(stages, config, weights, dataset, scored, folder)


def _store_threshold(threshold: float | None, stages: list[str], folder: RunFolder) -> list[str]:
    """Give the checkpoint the threshold that was found in float32. Returns `stages` and any that this outdates."""
    outdated = folder.reopen(["export"]) if "export" in folder.finished() else []
    detector = load_detector(folder.best)
    detector.spec = replace(detector.spec, score_threshold=threshold)
    save_detector(folder.best, detector)
    return [*stages, *outdated]


def _deploy(
    stages: Sequence[str], config: TrainConfig, weights: Path, dataset: Dataset, scored: Scored, folder: RunFolder
) -> None:
    """These stages' libraries are imported only here, so that a GPU node can train without them."""
    try:
        if "export" in stages:
            from ssd.stages.export import export_stage

            export_stage(weights, dataset, scored, config.export, folder.empty_folder_for("export"))
            folder.finish("export")
        if "benchmark" in stages:
            _benchmark(config, weights, scored, folder)
            folder.finish("benchmark")
    finally:  # the report also tells of an export that failed, but is then still to be done
        if "report" in stages:
            from ssd.report.page import write_report

            write_report(folder.path, scored.split)
    if "report" in stages:
        folder.finish("report")


def _benchmark(config: TrainConfig, weights: Path, scored: Scored, folder: RunFolder) -> None:
    from ssd.stages.benchmark import benchmark_stage

    files = [weights]
    if "export" in folder.finished() and not config.export.raw:  # raw heads give no detections to time
        for target in (ExportType.OPENVINO, ExportType.ONNX):
            files += sorted(folder.path.glob(f"export/*{target.suffix}"))
    benchmark_stage(files, scored, config.benchmark, folder.empty_folder_for("benchmark"), config.device)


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
    lines += [f"Run: {folder.path}", *(f"  {file}" for file in files if file.exists())]
    if "evaluate" in folder.finished() and (steps := read_result(folder.path / "metrics.json").get("next_steps")):
        lines += ["", describe_next_steps([NextStep(**step) for step in steps])]
    return "\n".join(lines)
