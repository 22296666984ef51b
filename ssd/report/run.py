"""Whichever result files a run's folder holds."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import Struct

from ssd.benchmark.results import FILE_NAME as BENCHMARK_FILE
from ssd.benchmark.results import Results
from ssd.data.checks.summary import DataCheck
from ssd.errors import SsdError
from ssd.evaluation.metrics import Metrics
from ssd.export.results import ExportResult
from ssd.system.files import read_result


class HistoryLine(Struct):
    epoch: float
    seconds: float
    images_per_s: float
    loss: float | None  # None where it was not finite
    AP: float
    AP50: float


@dataclass(frozen=True)
class Run:
    name: str
    config: str | None  # the text of config.yaml
    history: list[HistoryLine]
    metrics: Metrics | None
    data: DataCheck | None
    export: ExportResult | None
    benchmark: Results | None


def read_run(folder: Path) -> Run:
    config, history = folder / "config.yaml", folder / "history.jsonl"
    try:
        lines = msgspec.json.Decoder(HistoryLine).decode_lines(history.read_bytes()) if history.exists() else []
    except msgspec.DecodeError as error:
        raise SsdError(f"cannot read {history}: {error}") from error
    return Run(
        name=folder.resolve().name,
        config=config.read_text(encoding="utf-8") if config.exists() else None,
        history=lines,
        metrics=_read(folder / "metrics.json", Metrics),
        data=_read(folder / "data_check.json", DataCheck),
        export=_read(folder / "export" / "export.json", ExportResult),
        benchmark=_read(folder / "benchmark" / BENCHMARK_FILE, Results) or _read(folder / BENCHMARK_FILE, Results),
    )


def _read[Result](path: Path, kind: type[Result]) -> Result | None:
    if not path.exists():
        return None
    fields = {key: value for key, value in read_result(path).items() if key != "format_version"}
    try:
        return msgspec.convert(fields, kind, dec_hook=lambda _, text: Path(text))
    except msgspec.ValidationError as error:
        raise SsdError(f"cannot read {path}: {error}") from error
