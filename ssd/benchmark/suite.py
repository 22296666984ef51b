"""Every requested scenario and mode, for one model file."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

from ssd.benchmark import provenance
from ssd.benchmark.results import Row
from ssd.benchmark.scenarios import detect_through_loadgen, measure
from ssd.benchmark.tables import scenario_line
from ssd.benchmark.workload import Workload
from ssd.config.benchmark import BenchmarkSettings, Scenario
from ssd.data.classes import align
from ssd.evaluation.coco import score
from ssd.runtimes import open_runtime
from ssd.runtimes.base import Runtime
from ssd.spec import ModelSpec
from ssd.structures import Split

log = logging.getLogger(__name__)


def benchmark_file(
    path: Path,
    split: Split,
    settings: BenchmarkSettings,
    folder: Path,
    opener: Callable[..., Runtime] = open_runtime,
) -> Row:
    """LoadGen's logs go to `folder/SCENARIO`, and those of accuracy mode to `folder/SCENARIO/accuracy`."""
    scenarios = list(dict.fromkeys(settings.scenarios))
    # A quick run scores once, since scoring takes longer than its timing does.
    once = settings.profile == "quick" and "performance" in settings.modes
    scored = [] if "accuracy" not in settings.modes else scenarios[-1:] if once else scenarios
    row = None
    # SingleStream gives the whole device to one image. The others share a runtime built for throughput.
    for throughput in (False, True):
        if not (group := [name for name in scenarios if (name != "single_stream") == throughput]):
            continue
        options = settings.runtime_options() | ({} if throughput else {"batch_size": 1})
        start = time.perf_counter()
        runtime = opener(path, throughput=throughput, **options)
        load_seconds = time.perf_counter() - start
        if can_score(runtime.spec, split):
            split = align(split, runtime.spec.classes)
        workload = Workload(runtime, split, settings.scope)
        first_call_ms = workload.warm_up()
        row = row or _describe(path, workload, load_seconds, first_call_ms)
        for name in group:
            if "performance" in settings.modes:
                row.scenarios[name] = measure(workload, name, settings, folder / name)
                log.info("  %s", scenario_line(name, row.scenarios[name]))
            if name in scored and can_score(runtime.spec, split):
                _score(row, workload, name, folder / name / "accuracy")
        row.device_memory_mb = runtime.peak_device_memory_mb()
        del runtime, workload  # so that the next runtime's memory is its own
    assert row is not None
    if single := row.scenarios.get("single_stream"):
        row.p50_ms, row.p90_ms, row.p99_ms = single.p50_ms, single.p90_ms, single.p99_ms
    if offline := row.scenarios.get("offline"):
        row.images_per_s = offline.value
    return row


def can_score(spec: ModelSpec, split: Split) -> bool:
    """Whether the split has a box of any class that the model knows."""
    return any(split.classes[label] in spec.classes for label in set(split.labels.tolist()))


def _score(row: Row, workload: Workload, scenario: Scenario, folder: Path) -> None:
    coco = score(workload.split, detect_through_loadgen(workload, scenario, folder)).coco
    row.accuracy[scenario] = coco
    row.AP, row.AP50 = coco["AP"], coco["AP50"]


def _describe(path: Path, workload: Workload, load_seconds: float, first_call_ms: float) -> Row:
    runtime, spec = workload.runtime, workload.runtime.spec
    log.info("Benchmarking %s: %s on %s, %s", path.name, runtime.name, runtime.device, runtime.precision)
    return Row(
        model="/".join(str(part) for part in (spec.architecture, spec.options.get("backbone")) if part),
        file=str(path),
        sha256=provenance.weights_hash(path),
        size_bytes=sum(file.stat().st_size for file in provenance.model_files(path)),
        trained=spec.trained,
        input_size=spec.input_size,
        classes=len(spec.classes),
        nms=spec.nms,
        runtime=runtime.name,
        device=runtime.device,
        device_name=runtime.device_name,
        precision=runtime.precision,
        load_seconds=load_seconds,
        first_call_ms=first_call_ms,
        stages_ms=workload.breakdown(),
    )
