import logging
from typing import Any

from ssd.benchmark.comparison import caveats, collect
from ssd.benchmark.plot import accuracy_latency_png
from ssd.benchmark.regression import Check, check_regressions
from ssd.benchmark.results import FILE_NAME
from ssd.config.compare import CompareConfig
from ssd.errors import SsdError
from ssd.report.runs_table import find_runs, run_caveats, run_records
from ssd.system.files import new_output_dir, write_bytes, write_result
from ssd.system.tables import markdown, render, to_csv

log = logging.getLogger(__name__)


def run(config: CompareConfig) -> dict[str, Any]:
    baseline = collect([config.baseline]) if config.baseline else []
    runs = find_runs(config.results)
    # A run that has not been benchmarked still has its row among the runs.
    results = collect(path for path in config.results if not find_runs([path]) or any(path.rglob(FILE_NAME)))
    trainings = run_records(runs)
    checks = check_regressions(baseline, results, config.tolerance, config.max_ap_drop) if baseline else []
    entries = baseline + results
    records, warnings = [entry.record() for entry in entries], caveats(entries) + run_caveats(runs)
    verdicts = [_verdict(check) for check in checks]
    tables = [table for table in (trainings, records, verdicts) if table]

    folder = new_output_dir(config.output_dir, "compare")
    comparison = {"rows": records, "runs": trainings, "warnings": warnings, "checks": verdicts}
    write_result(folder / "comparison.json", comparison)
    write_bytes(folder / "comparison.md", markdown(tables, warnings).encode())
    for name, table in {"comparison.csv": records, "runs.csv": trainings}.items():
        if table:
            write_bytes(folder / name, to_csv(table).encode())
    if plot := accuracy_latency_png([entry.row for entry in entries]):
        write_bytes(folder / "accuracy_latency.png", plot)
    log.info("\n\n".join([*map(render, tables), "\n".join([*warnings, f"Results: {folder}"])]))
    if failed := [f"{check.figure} of {check.configuration}" for check in checks if not check.passed]:
        raise SsdError(f"worse than the baseline, invalid or missing: {'; '.join(failed)}")
    return comparison


def _verdict(check: Check) -> dict[str, Any]:
    style = ".4f" if check.figure == "AP" else ".1%"
    return {
        "configuration": check.configuration,
        "figure": check.figure,
        "baseline": check.baseline,
        "result": check.result,
        "loss": "missing or invalid" if check.loss is None else format(check.loss, style),
        "allowed": format(check.allowed, style),
        "verdict": "pass" if check.passed else "REGRESSION",
    }
