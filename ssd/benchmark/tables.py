"""Benchmark results as text."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

from ssd.benchmark.results import Performance, Row

_FORMATS = {"AP": ".3f", "AP50": ".3f", "images/s": ".1f", "Server images/s": ".1f", "MB": ".1f"}


def figures(row: Row) -> dict[str, Any]:
    """A row's columns. Latencies are SingleStream's and images/s is Offline's, unless they say otherwise."""
    multi, server = row.scenarios.get("multi_stream"), row.scenarios.get("server")
    return {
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
        "MB": row.size_bytes / 1e6,
        "INVALID": " ".join(name for name, result in row.scenarios.items() if not result.valid) or None,
    }


def summary_table(rows: Sequence[Row]) -> str:
    return render([figures(row) | {"file": row.file} for row in rows])


def render(records: Sequence[dict[str, Any]], style: str = "simple") -> str:
    """A table of the columns that hold anything."""
    columns = [name for name in records[0] if any(record[name] is not None for record in records)]
    text = [index for index, name in enumerate(columns) if isinstance(records[0][name], str)]
    return tabulate(
        [[record[name] for name in columns] for record in records],
        columns,
        style,
        floatfmt=[_FORMATS.get(name, ".2f") for name in columns],
        missingval="-",
        disable_numparse=text,
    )


def markdown(tables: Sequence[Sequence[dict[str, Any]]], paragraphs: Sequence[str] = ()) -> str:
    def literal(value: Any) -> Any:
        return re.sub(r"[\\`*_\[\]<>|&]", r"\\\g<0>", " ".join(value.split())) if isinstance(value, str) else value

    escaped = ([{name: literal(value) for name, value in record.items()} for record in table] for table in tables)
    return "\n\n".join([*(render(table, "pipe") for table in escaped), *map(literal, paragraphs)]) + "\n"


def to_csv(records: Sequence[dict[str, Any]]) -> str:
    def literal(value: Any) -> Any:  # a spreadsheet would take these for formulas
        return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value

    text = io.StringIO()
    csv.writer(text).writerows([records[0], *(map(literal, record.values()) for record in records)])
    return text.getvalue()


def stage_line(row: Row) -> str:
    stages = ", ".join(f"{name.replace('_', ' ')} {time:.2f}" for name, time in row.stages_ms.items())
    peak = max((result.peak_memory_mb for result in row.scenarios.values()), default=None)
    memory = f", peak memory {peak:,.0f} MB" if peak else ""
    return f"Load {row.load_seconds:.2f} s, first call {row.first_call_ms:.1f} ms{memory}. One image in ms: {stages}."


def scenario_line(name: str, result: Performance) -> str:
    if not result.valid:
        return f"{name}: INVALID"
    return f"{name}: VALID, {result.metric} {result.value:.2f}, {result.samples:,} samples"
