import logging
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from ssd.benchmark import provenance
from ssd.benchmark.conversion import convert_checkpoint
from ssd.benchmark.results import FILE_NAME, Results, Row
from ssd.benchmark.suite import benchmark_file
from ssd.benchmark.tables import stage_line, summary_table
from ssd.config.benchmark import BenchmarkConfig, BenchmarkSettings
from ssd.data.dataset import open_dataset
from ssd.data.for_model import Scored, open_for, scored_split
from ssd.errors import SsdError
from ssd.evaluation.metrics import overlap_caveat
from ssd.runtimes import CHECKPOINT_SUFFIXES, open_runtime, runtime_of
from ssd.system.files import new_output_dir, write_result

log = logging.getLogger(__name__)


def run(config: BenchmarkConfig) -> Results:
    spec = open_runtime(config.weights, device="cpu", precision="auto").spec if config.weights else None
    dataset = open_for(spec, config.data) if spec else open_dataset(config.data)
    if spec and config.weights:
        scored = scored_split(dataset, config.data.split, spec, config.weights)
    else:
        scored = Scored(dataset.to_score(config.data.split))
    folder = new_output_dir(config.output_dir, "benchmark")
    path = config.weights or _untrained_checkpoint(config, folder)
    if path.suffix in CHECKPOINT_SUFFIXES:
        path = convert_checkpoint(path, config, dataset, scored.split, folder)
    row = benchmark_file(path, scored.split, config, folder)
    results = _write([row], scored, config, folder)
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
    rows = []
    for path in files:
        # Of torch's names for devices, only `cpu` means the same to every runtime.
        follows = settings.device == "auto" and (torch_device == "cpu" or runtime_of(path) == "torch")
        own = replace(settings, device=torch_device) if follows else settings
        rows.append(benchmark_file(path, scored.split, own, folder / path.name.replace(".", "_")))
    return _write(rows, scored, settings, folder).rows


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


def _write(rows: list[Row], scored: Scored, settings: BenchmarkSettings, folder: Path) -> Results:
    split = scored.split
    timed = {"mlperf": "decoding and resizing are not timed", "end_to_end": "timed from the image files' bytes"}
    notes = {
        f"AP is too high: {overlap_caveat(scored.seen, len(split))}.": bool(scored.seen) and rows[0].AP is not None,
        f"Scope {settings.scope}: {timed[settings.scope]}; NMS is timed.": True,
        "Quick profile: shorter than MLPerf's rules, which profile=official follows.": settings.profile == "quick",
        "The images are generated scenes; data.root=DIR gives real ones.": split.synthetic,
        "The weights are untrained, so NMS may cost more or less than in use.": not all(row.trained for row in rows),
        "No AP: the data has no box of the model's classes.": "accuracy" in settings.modes and not rows[0].accuracy,
    }
    results = Results(
        profile=settings.profile,
        scope=settings.scope,
        notes=[note for note, applies in notes.items() if applies],
        machine=provenance.machine(),
        versions=provenance.versions(),
        data=provenance.describe_data(split),
        rows=rows,
    )
    write_result(folder / FILE_NAME, results)
    return results
