"""Laying runs out as MLCommons' checker wants them, and having its scripts judge them."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from ssd.config.benchmark import Scenario, official_name
from ssd.errors import SsdError
from ssd.submission.checkout import CHECKER, TRUNCATOR, Checkout
from ssd.submission.runs import Runs
from ssd.system.files import write_bytes

_WHOLE, SUBMISSION = "untruncated", "submission"
_LOGS = ("mlperf_log_summary.txt", "mlperf_log_detail.txt")
_VERDICTS = {"TEST01": ("verify_accuracy.txt", "verify_performance.txt"), "TEST04": ("verify_performance.txt",)}


@dataclass(frozen=True)
class Folder:
    """It is built anew from the runs each time. The scripts get paths relative to `root`, whose own may be any."""

    root: Path
    checkout: Checkout
    division: str
    submitter: str
    system: str
    model: str

    def start(self, task: str, system: dict[str, Any], readme: str) -> None:
        shutil.rmtree(self.root / _WHOLE, ignore_errors=True)
        top = self.root / self._top
        _write_json(top / "systems" / f"{self.system}.json", system)
        write_bytes(top / "src" / self.model / "README.md", readme.encode())
        if self.model != task:
            _write_json(top / "model_mapping.json", {self.model: task})

    def add_scenario(
        self, runs: Runs, scenario: Scenario, score: str, measurements: dict[str, str], readme: str
    ) -> None:
        results = self.root / self._results(scenario)
        _copy(runs.logs(scenario, "performance"), results / "performance" / "run_1", _LOGS)
        _copy(runs.logs(scenario, "accuracy"), results / "accuracy", (*_LOGS, "mlperf_log_accuracy.json"))
        write_bytes(results / "accuracy" / "accuracy.txt", score.encode())
        write_bytes(results / "user.conf", runs.user_conf(scenario).encode())
        write_bytes(results / "README.md", readme.encode())
        _write_json(results / "measurements.json", measurements)

    def verify(self, runs: Runs, scenario: Scenario, test: str) -> None:
        """Add a compliance test's logs, with MLCommons' verdict on them. Its script exits with 0 on a failure too."""
        results, logs = self._results(scenario), runs.logs(scenario, test).relative_to(self.root)
        arguments = "--results_dir", str(results), "--compliance_dir", str(logs), "--output_dir", str(results)
        _, printed = self.checkout.run(f"compliance/{test}/run_verification.py", *arguments, cwd=self.root)
        verdicts = [self.root / results / test / name for name in _VERDICTS[test]]
        for verdict in verdicts:
            (self.root / verdict.name).unlink(missing_ok=True)  # the script's own copy
        if not all(verdict.is_file() and "TEST PASS" in verdict.read_text("utf-8") for verdict in verdicts):
            kept = runs.set_aside(scenario, test)
            write_bytes(kept / "verification.txt", printed.encode())
            findings = "; ".join(line for line in printed.splitlines() if "score" in line or "FAIL" in line)
            raise SsdError(f"{test} failed in {official_name(scenario)} ({findings}); its logs are in {kept}")
        if test == "TEST01":
            write_bytes(self.root / results / test / "accuracy" / "accuracy.txt", b"")  # the log's hash goes here

    def truncate(self) -> None:
        shutil.rmtree(self.root / SUBMISSION, ignore_errors=True)
        arguments = "--input", _WHOLE, "--output", SUBMISSION, "--submitter", self.submitter
        succeeded, printed = self.checkout.run(TRUNCATOR, *arguments, cwd=self.root)
        if not succeeded:
            raise SsdError(f"MLCommons' {Path(TRUNCATOR).name} failed: {printed.strip().splitlines()[-1]}")
        shutil.rmtree(self.root / _WHOLE)  # the runs keep the whole logs

    def check(self, version: str, flags: list[str]) -> list[str]:
        """The checker's errors. All that it said is in checker.txt."""
        succeeded, printed = self.checkout.run(
            CHECKER, "--input", SUBMISSION, "--version", version, *flags, cwd=self.root
        )
        write_bytes(self.root / "checker.txt", printed.encode())
        if succeeded and "NoResults=0" in printed and "Results=0, NoResults" not in printed:
            return []
        lines = printed.strip().splitlines()
        return [line.partition("ERROR] ")[2] for line in lines if "ERROR] " in line] or lines[-1:]

    @property
    def _top(self) -> Path:
        return Path(_WHOLE, self.division, self.submitter)

    def _results(self, scenario: Scenario) -> Path:
        return self._top / "results" / self.system / self.model / official_name(scenario)


def _copy(source: Path, target: Path, names: tuple[str, ...]) -> None:
    target.mkdir(parents=True)
    for name in names:
        shutil.copyfile(source / name, target / name)


def _write_json(path: Path, document: Any) -> None:
    write_bytes(path, msgspec.json.format(msgspec.json.encode(document), indent=2) + b"\n")
