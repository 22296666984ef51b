"""Benchmark results as text."""

from collections.abc import Sequence
from typing import Any

from ssd.benchmark.results import Performance, Row
from ssd.system.tables import render


def figures(row: Row) -> dict[str, Any]:
    """A row's columns. Latencies are SingleStream's and images/s is Offline's, unless they say otherwise."""
    multi, server = row.scenarios.get("multi_stream"), row.scenarios.get("server")
    offline = row.scenarios.get("offline")
    return {
        "adapter": row.adapter,
        "runtime": row.runtime,
        "device": row.device,
        "precision": row.precision,
        "AP": row.AP,
        "AP50": row.AP50,
        "p50 ms": row.p50_ms,
        "p90 ms": row.p90_ms,
        "p99 ms": row.p99_ms,
        "images/s": row.images_per_s,
        "MultiStream p99 ms": multi and multi.p99_ms,
        "Server images/s": server.value if server and server.valid else None,
        "J/image": sum(offline.joules_per_image.values()) if offline and offline.joules_per_image else None,
        "MB": row.size_bytes / 1e6,
        "INVALID": " ".join(name for name, result in row.scenarios.items() if not result.valid) or None,
    }


def size_text(row: Row) -> str:
    """Width by height."""
    return f"{row.input_size[1]}x{row.input_size[0]}" if all(row.input_size) else "by image"


def layer_records(row: Row) -> list[dict[str, Any]]:
    """The slowest first."""
    total = sum(layer.ms for layer in row.layers) or 1
    return [
        {
            "layer": layer.name,
            "kind": layer.kind,
            "ms": layer.ms,
            "%": 100 * layer.ms / total,
            "precision": layer.precision,
            "kernel": layer.kernel,
        }
        for layer in sorted(row.layers, key=lambda layer: -layer.ms)
    ]


def summary_table(rows: Sequence[Row]) -> str:
    return render([figures(row) | {"file": row.file} for row in rows])


def stage_line(row: Row) -> str:
    stages = ", ".join(f"{name.replace('_', ' ')} {time:.2f}" for name, time in row.stages_ms.items())
    peak = max((result.peak_memory_mb for result in row.scenarios.values()), default=None)
    memory = f", peak memory {peak:,.0f} MB" if peak else ""
    return f"Load {row.load_seconds:.2f} s, first call {row.first_call_ms:.1f} ms{memory}. One image in ms: {stages}."


def scenario_line(name: str, result: Performance) -> str:
    if not result.valid:
        return f"{name}: INVALID"
    # The same percentiles as in the table. LoadGen's own estimate, which lies above them, is in benchmark.json.
    figure = {"single_stream": ("p90 ms", result.p90_ms), "multi_stream": ("p99 ms", result.p99_ms)}
    label, value = figure.get(name, (result.metric, result.value))
    return f"{name}: VALID, {label} {value:.2f}, {result.samples:,} samples"
