import logging
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ssd.benchmark import provenance
from ssd.benchmark.conversion import convert_checkpoint
from ssd.benchmark.tuning import Trial, Tuner, Variant
from ssd.config.runtime import Precision, RuntimeSettings
from ssd.config.tune import TuneConfig
from ssd.core.structures import Split
from ssd.data.dataset import Dataset
from ssd.data.for_model import Scored, has_known_boxes, open_for, scored_split
from ssd.errors import SsdError
from ssd.evaluation.metrics import overlap_caveat
from ssd.export.scoring import average_precision
from ssd.runtimes import CHECKPOINT_SUFFIXES, FILE_TYPES, open_runtime, runtime_of
from ssd.runtimes.base import Runtime
from ssd.runtimes.scoring import detect_split
from ssd.system.files import new_output_dir, plain, write_bytes, write_result
from ssd.system.machine import usable_cores
from ssd.system.tables import render

log = logging.getLogger(__name__)

_PRECISIONS: dict[str, tuple[Precision, ...]] = {
    "openvino": ("auto", "int8", "fp32"),
    "onnxruntime": ("auto", "fp32"),
    "torch": ("auto", "fp32"),
}


def run(config: TuneConfig) -> dict[str, Any]:
    assert config.weights is not None
    able = _able_runtimes(config.weights, config)
    runtime = open_runtime(config.weights, throughput=True, threads=config.threads, adapter=config.adapter)
    runtime.require_class_names()
    adapter = runtime.foreign.settings if runtime.foreign else None
    if config.weights.suffix == ".onnx" and not adapter:  # our own has a file for each runtime
        able = [name for name in able if name == runtime.name]
    dataset = open_for(runtime.spec, config.data)
    scored = scored_split(dataset, config.data.split, runtime.spec, config.weights)
    folder = new_output_dir(config.output_dir, "tune")
    split, reference_ap = _reference(runtime, scored, config)
    del runtime  # so that the trials have the memory and the threads
    tuner = Tuner(split, config, reference_ap, adapter)
    best = tuner.search(_variants(config.weights, able, config, dataset, scored.split, folder))

    trials = [_record(trial, tuner, best) for trial in tuner.trials]
    chosen = best and plain({"weights": best.weights.absolute(), **best.settings.runtime_options()})
    if chosen and adapter:
        chosen["adapter"] = adapter
    result = {
        "goal": config.goal,
        "reference_AP": reference_ap,
        "trained_on": scored.seen,
        "min_AP": tuner.min_ap,
        "machine": provenance.machine(),
        "data": provenance.describe_data(split),
        "best": chosen,
        "trials": trials,
        "skipped": tuner.skipped,
    }
    write_result(folder / "tune.json", result)
    if not trials:
        raise SsdError(f"nothing could be run: {'; '.join(tuner.skipped)}")
    log.info("\n%s\n", "\n".join([render(trials), *(f"Left out: {reason}" for reason in tuner.skipped)]))
    if not chosen:
        bound = f" with p99 within {config.max_latency_ms:g} ms" if config.max_latency_ms else ""
        raise SsdError(f"nothing that was tried reaches AP {tuner.min_ap:.3f}{bound}; the trials are in {folder}")
    write_bytes(folder / "tuned.yaml", yaml.safe_dump(chosen, sort_keys=False).encode())
    log.info("Give benchmark.py or predict.py: --config %s", folder / "tuned.yaml")
    return result


def _able_runtimes(weights: Path, config: TuneConfig) -> list[str]:
    native = runtime_of(weights)
    if weights.suffix in CHECKPOINT_SUFFIXES:
        return list(config.runtimes)
    able: list[str] = [name for name in FILE_TYPES[weights.suffix] if name in config.runtimes]
    if able:
        return able
    raise SsdError(f"{weights} runs only on {native}, which `runtimes` leaves out")


def _reference(runtime: Runtime, scored: Scored, config: TuneConfig) -> tuple[Split, float]:
    """The images to score on, and the AP that the floor is a share of."""
    split = scored.split
    count = min(len(split), config.score_images)
    split = split.subset(np.linspace(0, len(split) - 1, count).astype(int))
    if not has_known_boxes(runtime.spec, split):
        raise SsdError(f"an accuracy floor needs boxes of the classes of {config.weights}: give data.root=DIR")
    ap = average_precision(split, detect_split(runtime, split))
    log.info("AP %.3f on %d %s images", ap, count, "generated" if split.synthetic else split.name)
    if scored.seen:
        log.warning("That AP is too high: %s", overlap_caveat(scored.seen, len(scored.split)))
    if not ap:
        log.warning("That is no AP to keep, so the accuracy floor rules nothing out")
    return split, ap


def _variants(
    weights: Path, runtimes: list[str], config: TuneConfig, dataset: Dataset, scored: Split, folder: Path
) -> Iterator[Variant]:
    converts = weights.suffix in CHECKPOINT_SUFFIXES

    @cache
    def file_for(runtime: Any, int8: bool) -> Path:
        wanted = RuntimeSettings(runtime=runtime, device=config.device, precision="int8" if int8 else "auto")
        return convert_checkpoint(weights, wanted, dataset, scored, folder) if converts else weights

    for runtime in runtimes:
        for precision in _PRECISIONS[runtime]:
            if precision != "int8" or converts:
                settings = RuntimeSettings(
                    runtime=runtime,  # type: ignore[arg-type]
                    device=config.device,
                    precision=precision,
                    threads=config.threads or usable_cores(),
                    batch_size=1 if config.goal == "latency" else None,
                )
                yield partial(file_for, runtime, precision == "int8"), settings


def _record(trial: Trial, tuner: Tuner, best: Trial | None) -> dict[str, Any]:
    shortfall = ""
    if not tuner.qualifies(trial):
        shortfall = "AP too low" if trial.ap < tuner.min_ap else "too slow"
    return {
        "runtime": trial.settings.runtime,
        "precision": trial.precision,
        "threads": trial.settings.threads,
        "streams": trial.settings.streams,
        "batch": trial.settings.batch_size,
        "AP": trial.ap,
        "images/s": trial.images_per_s,
        "p90 ms": trial.p90_ms,
        "p99 ms": trial.p99_ms,
        "verdict": "best" if trial is best else shortfall,
    }
