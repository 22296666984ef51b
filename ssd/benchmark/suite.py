"""Every requested scenario and mode, for one model file."""

import logging
import time
from pathlib import Path
from typing import Any, get_args

from ssd.benchmark import provenance
from ssd.benchmark.results import Row
from ssd.benchmark.scenarios import detect_through_loadgen, measure, server_streams
from ssd.benchmark.tables import scenario_line
from ssd.benchmark.workload import Workload
from ssd.config.adapter import AdapterSettings
from ssd.config.benchmark import BenchmarkSettings, Scenario
from ssd.core.structures import Split
from ssd.data.classes import align
from ssd.data.for_model import has_known_boxes
from ssd.evaluation.coco import score
from ssd.runtimes import import_back_end, open_runtime

log = logging.getLogger(__name__)


def benchmark_file(
    path: Path,
    split: Split,
    settings: BenchmarkSettings,
    folder: Path,
    adapter: AdapterSettings | None = None,
    audit: Path | None = None,
) -> Row:
    """LoadGen's logs go to `folder/SCENARIO`, and those of accuracy mode to `folder/SCENARIO/accuracy`."""
    scenarios = [name for name in get_args(Scenario) if name in settings.scenarios]
    # A quick run scores once, since scoring can take longer than all its timing.
    once = settings.profile == "quick" and "performance" in settings.modes
    scored = scenarios[-1:] if once else scenarios
    if "accuracy" not in settings.modes:
        scored = []
    split = split.as_listed()
    loader, row = _Loader(path, split, settings, adapter), None
    for name in scenarios:
        loader.load_for(name)
        row = row or _describe(loader, settings)
        if "performance" in settings.modes:
            row.scenarios[name] = measure(loader.workload, name, settings, folder / name, audit)
            log.info("  %s", scenario_line(name, row.scenarios[name]))
        if name in scored and has_known_boxes(loader.workload.runtime.spec, split):
            found = detect_through_loadgen(loader.workload, name, folder / name / "accuracy", settings.seeds)
            row.accuracy[name] = score(loader.workload.split, found).coco
            row.AP, row.AP50 = row.accuracy[name]["AP"], row.accuracy[name]["AP50"]
        if peak := loader.workload.runtime.peak_device_memory_mb():
            row.device_memory_mb = max(peak, row.device_memory_mb or 0)
    assert row is not None
    if single := row.scenarios.get("single_stream"):
        row.p50_ms, row.p90_ms, row.p99_ms = single.p50_ms, single.p90_ms, single.p99_ms
    if offline := row.scenarios.get("offline"):
        row.images_per_s = offline.value
    return row


class _Loader:
    """Holds one warmed-up runtime at a time, and loads another when a scenario needs other settings."""

    workload: Workload

    def __init__(self, path: Path, split: Split, settings: BenchmarkSettings, adapter: AdapterSettings | None) -> None:
        self.path, self._split, self._settings, self._adapter = path, split, settings, adapter
        self._loaded_with: dict[str, Any] | None = None

    def load_for(self, scenario: Scenario) -> None:
        if scenario == "single_stream":  # the whole device works on one image
            self._load(batch_size=1)
            return
        self._load(throughput=True)
        if scenario == "server" and self._settings.streams is None:
            streams = server_streams(self.workload, self._settings.latency_bound_ms)
            if streams < self.workload.runtime.streams:
                self._load(throughput=True, streams=streams)

    def _load(self, **changes: Any) -> None:
        if changes == self._loaded_with:
            return
        if self._loaded_with:
            del self.workload  # so that the next one's memory is its own
        import_back_end(self.path, self._settings.runtime)  # before the clock: only a process's first load would pay
        start = time.perf_counter()
        options = self._settings.runtime_options() | changes
        runtime = open_runtime(self.path, adapter=self._adapter, allow_bare=True, **options)
        self.load_seconds = time.perf_counter() - start
        runtime.reset_peak_device_memory()
        if has_known_boxes(runtime.spec, self._split):
            self._split = align(self._split, runtime.spec.classes)
        self.workload, self._loaded_with = Workload(runtime, self._split, self._settings.scope), changes
        self.first_call_ms = self.workload.warm_up()


def _describe(loader: _Loader, settings: BenchmarkSettings) -> Row:
    path, workload = loader.path, loader.workload
    runtime, spec = workload.runtime, workload.runtime.spec
    log.info("Benchmarking %s: %s on %s, %s", path.name, runtime.name, runtime.device, runtime.precision)
    size = sum(file.stat().st_size for file in provenance.model_files(path))
    return Row(
        model="/".join(str(part) for part in (spec.architecture, spec.options.get("backbone")) if part),
        structure=provenance.foreign_structure(runtime.foreign, size)
        if runtime.foreign
        else provenance.structure(spec),
        adapter=runtime.foreign.adapter.name if runtime.foreign else None,
        file=str(path),
        sha256=provenance.weights_hash(path),
        size_bytes=size,
        trained=spec.trained,
        input_size=spec.input_size,
        classes=len(spec.classes),
        nms=None if runtime.has_foreign_nms else spec.nms,
        runtime=runtime.name,
        device=runtime.device,
        device_name=runtime.device_name,
        precision=runtime.precision,
        requested_threads=settings.threads,
        requested_streams=settings.streams,
        load_seconds=loader.load_seconds,
        first_call_ms=loader.first_call_ms,
        stages_ms=workload.breakdown(),
        layers=workload.layers() if settings.profile_layers else [],
    )
