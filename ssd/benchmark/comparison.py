"""Results from several files, and the ways in which they are not comparable."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ssd.benchmark.results import FILE_NAME, Results, Row, read_results
from ssd.benchmark.tables import figures, size_text
from ssd.errors import SsdError


@dataclass(frozen=True)
class Entry:
    """A row, with the file that it came from."""

    source: Path
    results: Results
    row: Row

    @property
    def name(self) -> str:
        return str(self.source.parent if self.source.name == FILE_NAME else self.source)

    def record(self) -> dict[str, Any]:
        offline = self.row.scenarios.get("offline")
        columns = {
            "result": self.name,
            "model": self.row.model,
            "input": size_text(self.row),
            "scope": self.results.scope,
        }
        return columns | figures(self.row) | {"batch": offline and offline.batch_size}


# What must be alike for a difference to be due to the model or the runtime.
_CONDITIONS: dict[str, Callable[[Entry], object]] = {
    "hardware": lambda entry: (entry.results.machine.get("cpu"), entry.results.machine.get("cores")),
    "accelerator": lambda entry: entry.row.device_name,
    "threads": lambda entry: max((result.threads or 0 for result in entry.row.scenarios.values()), default=0) or None,
    "library versions": lambda entry: entry.results.versions,
    "profile": lambda entry: entry.results.profile,
    "scope": lambda entry: entry.results.scope,
    "data": lambda entry: entry.results.data.sha256,
    "NMS settings": lambda entry: entry.row.nms,
    "Server's latency bound": lambda entry: getattr(entry.row.scenarios.get("server"), "latency_bound_ms", None),
}


def collect(paths: Iterable[Path]) -> list[Entry]:
    entries = []
    for path in paths:
        if not (files := sorted(path.rglob(FILE_NAME)) if path.is_dir() else [path]):
            raise SsdError(f"{path} holds no {FILE_NAME} and no training run")
        for file in files:
            results = read_results(file)
            entries += [Entry(file, results, row) for row in results.rows]
    return entries


def caveats(entries: Sequence[Entry]) -> list[str]:
    found = []
    for condition, read in _CONDITIONS.items():
        examples = {repr(read(entry)): entry.name for entry in entries if read(entry) is not None}
        if len(examples) > 1:
            found.append(f"Not comparable: {' and '.join(list(examples.values())[:2])} differ in {condition}.")
    flaws: dict[str, Callable[[Entry], bool]] = {
        "Untrained weights": lambda entry: not entry.row.trained,
        "Generated images": lambda entry: entry.results.data.synthetic,
        "A bare network, with no decoding or NMS": lambda entry: entry.row.adapter == "bare",
        "Run under an audit.config": lambda entry: bool(entry.results.audit_config),
        "INVALID by LoadGen": lambda entry: not all(result.valid for result in entry.row.scenarios.values()),
    }
    for flaw, applies in flaws.items():
        if names := dict.fromkeys(entry.name for entry in entries if applies(entry)):
            found.append(f"{flaw}: {', '.join(names)}.")
    return found
