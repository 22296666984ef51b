import logging
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ssd.benchmark import provenance
from ssd.benchmark.conversion import convert_checkpoint
from ssd.benchmark.given import user_conf_fields, working_audit_config
from ssd.benchmark.results import FILE_NAME, Results, Row
from ssd.benchmark.suite import benchmark_file
from ssd.benchmark.tables import layer_records, stage_line, summary_table
from ssd.config.adapter import AdapterSettings
from ssd.config.benchmark import BenchmarkConfig, BenchmarkSettings, Scenario
from ssd.core.spec import ModelSpec
from ssd.data.classes import align
from ssd.data.dataset import open_dataset
from ssd.data.for_model import Scored, open_for, scored_split
from ssd.errors import SsdError
from ssd.evaluation.metrics import overlap_caveat
from ssd.runtimes import CHECKPOINT_SUFFIXES, open_runtime, runtime_of
from ssd.runtimes.adapters.catalogue import BARE
from ssd.system.files import new_output_dir, write_bytes, write_result
from ssd.system.tables import render, to_csv

log = logging.getLogger(__name__)

_LAYERS_SHOWN, _LAYER_NAME_LENGTH = 15, 48


def run(config: BenchmarkConfig) -> Results:
    spec, adapter = _describe(config)
    dataset = open_for(spec, config.data) if spec else open_dataset(config.data)
    if spec and config.weights:
        scored = scored_split(dataset, config.data.split, spec, config.weights)
    else:
        scored = Scored(dataset.to_score(config.data.split))
    user_conf = _user_conf(config, scored)  # before a folder is made, in case it is wrong
    folder = new_output_dir(config.output_dir, "benchmark")
    path = config.weights or _untrained_checkpoint(config, folder)
    if path.suffix in CHECKPOINT_SUFFIXES:
        path = convert_checkpoint(path, config, dataset, scored.split, folder)
    audit = working_audit_config()
    row = benchmark_file(path, scored.split, config, folder, adapter, audit)
    as_annotated = Scored(align(scored.split, dataset.classes), scored.seen)  # so that its hash is any model's
    results = _write([row], as_annotated, config, folder, user_conf, audit)
    if row.layers:
        _write_layers(row, folder)
    log.info("\n%s\n\n%s", summary_table([row]), "\n".join([stage_line(row), *results.notes, f"Results: {folder}"]))
    if invalid := [f"{name}: {result.reason}" for name, result in row.scenarios.items() if not result.valid]:
        raise SsdError(f"LoadGen's verdict is INVALID. {' '.join(invalid)}")
    return results


def objective(results: Results) -> float | None:
    return results.rows[0].AP


def benchmark_stage(
    files: Sequence[Path], scored: Scored, settings: BenchmarkSettings, folder: Path, torch_device: str = "auto"
) -> list[Row]:
    """A row for each file. An invalid run is marked in its row, and raises nothing."""
    rows, user_conf, audit = [], _user_conf(settings, scored), working_audit_config()
    for path in files:
        # Of torch's names for devices, only `cpu` means the same to every runtime.
        follows = settings.device == "auto" and (torch_device == "cpu" or runtime_of(path) == "torch")
        own = replace(settings, device=torch_device) if follows else settings
        rows.append(benchmark_file(path, scored.split, own, folder / path.name.replace(".", "_"), audit=audit))
    return _write(rows, scored, settings, folder, user_conf, audit).rows


def _describe(config: BenchmarkConfig) -> tuple[ModelSpec | None, AdapterSettings | None]:
    """The model's settings, and for another tool's file the adapter that fits it."""
    if config.weights is None:
        return None, None
    runtime_name = "auto" if config.weights.suffix in CHECKPOINT_SUFFIXES else config.runtime
    runtime = open_runtime(config.weights, runtime_name, "cpu", "auto", adapter=config.adapter, allow_bare=True)
    return runtime.spec, runtime.foreign.settings if runtime.foreign else None


def _user_conf(settings: BenchmarkSettings, scored: Scored) -> dict[Scenario, dict[str, float]]:
    if settings.user_conf is None:
        return {}
    return {name: user_conf_fields(settings, name, len(scored.split)) for name in settings.scenarios}


def _write_layers(row: Row, folder: Path) -> None:
    from ssd.report.page import write_report

    records = layer_records(row)
    write_bytes(folder / "layers.csv", to_csv(records).encode())
    write_report(folder, None)
    shown = [record | {"layer": record["layer"][-_LAYER_NAME_LENGTH:]} for record in records[:_LAYERS_SHOWN]]
    log.info("\n%s\nThe slowest of %d layers; layers.csv and report.html have all.", render(shown), len(records))


def _untrained_checkpoint(config: BenchmarkConfig, folder: Path) -> Path:
    import torch

    from ssd.checkpoint import save_detector
    from ssd.models import untrained_detector

    assert config.model is not None
    path = folder / "untrained.pt"
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)  # the weights decide how much NMS has to do
        classes = [f"class-{number}" for number in range(config.untrained_classes)]
        save_detector(path, untrained_detector(config.model, classes))
    return path


def _write(
    rows: list[Row],
    scored: Scored,
    settings: BenchmarkSettings,
    folder: Path,
    user_conf: dict[Scenario, dict[str, float]],
    audit: Path | None,
) -> Results:
    split, bare = scored.split, rows[0].adapter == BARE
    timed = {"mlperf": "decoding and resizing are not timed", "end_to_end": "timed from the image files' bytes"}
    performance = [result for row in rows for result in row.scenarios.values()]
    conf_keys = ", ".join(sorted({key for fields in user_conf.values() for key in fields})) or "nothing"
    notes = {
        f"AP is too high: {overlap_caveat(scored.seen, len(split))}.": bool(scored.seen) and rows[0].AP is not None,
        f"LoadGen followed {audit}, so this is a compliance run and no result.": bool(audit and performance),
        f"Scope {settings.scope}: {timed[settings.scope]}; NMS is timed.": not bare,
        "A bare network: no adapter read its outputs, so no decoding or NMS outside it is timed.": bare,
        "Quick profile: shorter than MLPerf's rules, which profile=official follows.": settings.profile == "quick",
        f"{settings.user_conf} set {conf_keys}.": bool(settings.user_conf),
        "The images are generated scenes; data.root=DIR gives real ones.": split.synthetic,
        "The weights are untrained, so NMS may cost more or less than in use.": not all(row.trained for row in rows),
        "No AP: the data has no box of the model's classes.": (
            "accuracy" in settings.modes and not rows[0].accuracy and not bare
        ),
        "No energy figure: neither RAPL nor NVML can be read.": (
            bool(performance) and not any(result.joules_per_image for result in performance)
        ),
    }
    results = Results(
        profile=settings.profile,
        scope=settings.scope,
        notes=[note for note, applies in notes.items() if applies],
        machine=provenance.machine(),
        versions=provenance.versions(),
        data=provenance.describe_data(split),
        rows=rows,
        seeds=settings.seeds,
        user_conf=user_conf,
        audit_config=audit.read_text("utf-8", "replace") if audit and performance else None,
    )
    write_result(folder / FILE_NAME, results)
    return results
