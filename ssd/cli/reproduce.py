"""`ssd reproduce`."""

import logging
import shutil
from pathlib import Path

from msgspec import structs

from ssd.config.reproduce import ReproduceConfig
from ssd.config.train import TrainConfig
from ssd.data.dataset import open_dataset
from ssd.data.for_model import open_for, require_real_data, scored_split
from ssd.errors import SsdError
from ssd.reproduce import verdict
from ssd.reproduce.mlperf_log import read_events
from ssd.reproduce.recipes import departures
from ssd.reproduce.results import REFERENCES, SSD, Benchmark, benchmark_of, reference_name
from ssd.reproduce.verdict import Reproduction, SeedResult
from ssd.runtimes import open_runtime
from ssd.stages import train
from ssd.stages.evaluate import evaluate_stage
from ssd.system import distributed
from ssd.system.files import new_output_dir, plain, read_result, write_result

log = logging.getLogger(__name__)


def run(config: ReproduceConfig) -> Reproduction:
    """A failure on the official data and recipe is an error, raised once `reproduction.json` is written."""
    with distributed.session():
        folder = distributed.on_first_rank(lambda: _folder(config))
        result = _score(config.weights, config, folder) if config.weights else _train(config, folder)
        distributed.on_first_rank(lambda: _record(result, folder))
    if result.verdict == "fail":
        raise SsdError(f"{result.model} does not reproduce its published result: {'; '.join(result.reasons)}")
    return result


def _folder(config: ReproduceConfig) -> Path:
    """A used one is taken up again. Each run in it refuses settings other than its own."""
    if config.output_dir and not config.weights and any(config.output_dir.glob("seed-*")):
        return config.output_dir
    return new_output_dir(config.output_dir, "reproduce")


def _score(weights: Path, config: ReproduceConfig, folder: Path) -> Reproduction:
    spec = open_runtime(weights, device=config.device).spec
    require_real_data(spec, config.data)
    model, dataset = spec.architecture, open_for(spec, structs.replace(config.data, as_given=True))
    scored = scored_split(dataset, "val", spec, weights)
    settings = structs.replace(config.evaluation, engine="pycocotools", max_detections=100, analysis=False)
    measured = evaluate_stage(weights, scored, settings, folder, config.device).coco["AP"] or 0.0
    if reference := REFERENCES.get(model):
        return verdict.judge_weights(
            model, reference.weights, measured, reference.data.departures(dataset.to_score("val"))
        )
    return verdict.judge_weights(model, None, measured, [f"model={model} has no published result"])


def _train(config: ReproduceConfig, folder: Path) -> Reproduction:
    shared = TrainConfig(**{name: getattr(config, name) for name in TrainConfig.__struct_fields__})
    logs = {}
    for seed in config.seeds:  # a finished run is kept as it is, and an unfinished one carries on
        log.info("seed %d", seed)
        own = folder / f"seed-{seed}"
        resume = own if (own / "config.yaml").exists() else None
        logs[seed] = train.run(structs.replace(shared, seed=seed, output_dir=own, resume=resume)) / "mlperf.log"
    return distributed.on_first_rank(lambda: _judge(config, logs, folder))


def _judge(config: ReproduceConfig, logs: dict[int, Path], folder: Path) -> Reproduction:
    model, dataset = reference_name(config.name, config.model.architecture), open_dataset(config.data)
    benchmark, converges = benchmark_of(model), None
    if benchmark and len(logs) > 2:
        for stale in folder.glob("result_*.txt"):
            stale.unlink()
        for seed, path in logs.items():
            shutil.copyfile(path, folder / f"result_{seed}.txt")
        converges = verdict.converges_like_reference(folder, benchmark)
    return verdict.judge_runs(
        model,
        REFERENCES[model].training if model in REFERENCES else None,
        [_read_run(seed, path, benchmark or SSD, by_voc=model == "voc07") for seed, path in logs.items()],
        config.train.target_ap,
        departures(plain(config), train.published_recipe(config), [dataset.split("train"), dataset.split("val")]),
        benchmark,
        converges,
    )


def _read_run(seed: int, path: Path, benchmark: Benchmark, by_voc: bool) -> SeedResult:
    last = {event["key"]: event for event in read_events(path)}
    return SeedResult(
        seed=seed,
        AP=read_result(path.with_name("metrics.json"))["voc_mAP"] if by_voc else last["eval_accuracy"]["value"],
        epochs=last["eval_accuracy"]["metadata"]["epoch_num"],
        seconds=(last["run_stop"]["time_ms"] - last["run_start"]["time_ms"]) / 1000,
        reached_target=last["run_stop"]["metadata"]["status"] == "success",
        compliant=verdict.is_compliant(path, benchmark),
    )


def _record(result: Reproduction, folder: Path) -> None:
    write_result(folder / "reproduction.json", result)
    log.info("%s\nwrote %s", verdict.summary(result), folder / "reproduction.json")
