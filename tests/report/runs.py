"""Result files for the report's tests. The timings in them are inputs, not measurements."""

from ssd.benchmark.results import Data, Performance, Results, Row
from ssd.config.compose import compose
from ssd.config.export import ExportType
from ssd.core.spec import NmsSettings
from ssd.export.results import Comparison, ExportedFile, ExportResult, Int8Report, ScoredData


def row(runtime, precision, ap, p50_ms, *, file="model.xml", invalid=()):
    def performance(valid):
        return Performance(
            valid=valid, reason=None if valid else "too few queries", metric="", value=p50_ms, p50_ms=p50_ms,
            p90_ms=p50_ms, p99_ms=p50_ms, samples=64, noise=None, threads=1, streams=1, batch_size=1,
            peak_memory_mb=100, attempts=[],
        )  # fmt: skip

    return Row(
        model="ssd", file=f"export/{file}", sha256="", size_bytes=4_000_000, trained=True, input_size=(64, 64),
        classes=3, nms=NmsSettings(0.01, 100, "image", 0.5, 100, True), runtime=runtime, device="cpu",
        device_name=None, precision=precision, load_seconds=1, first_call_ms=1, stages_ms={}, AP=ap, AP50=ap,
        p50_ms=p50_ms, p90_ms=p50_ms, p99_ms=p50_ms, images_per_s=1000 / p50_ms,
        scenarios={name: performance(name not in invalid) for name in ("single_stream", "offline")},
    )  # fmt: skip


def benchmark(rows):
    data = Data("val", 8, "", False)
    return Results("quick", "end_to_end", [], {"cpu": "a CPU", "memory_gb": 8}, {"python": "3.12"}, data, rows)


def export(ap, problem):
    """One file passes, one has `problem`, and INT8 falls short."""
    comparison = Comparison([(1, 64, 64)], 0.5, 1e-6, 40, 0)
    files = [
        ExportedFile("model.xml", ExportType.OPENVINO, False, 4_000_000, ap, comparison, [], []),
        ExportedFile("model.onnx", ExportType.ONNX, False, 4_000_000, None, comparison, [problem], []),
    ]
    int8 = Int8Report("failed", "INT8 keeps too little of the AP")
    return ExportResult("best.pt", True, compose("train").export, ScoredData("val", 8, True), ap, files, int8, False)
