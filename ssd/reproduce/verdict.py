"""Measurements against a published figure, by MLPerf's rules where the figure is MLPerf's."""

import math
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Literal

from tabulate import tabulate

from ssd.reproduce.results import Benchmark, Figure


@dataclass(frozen=True)
class SeedResult:
    seed: int
    AP: float  # at the last evaluation
    epochs: int
    seconds: float  # from run_start to run_stop
    reached_target: bool
    compliant: bool  # by MLPerf's log checker


@dataclass(frozen=True)
class Reproduction:
    model: str
    verdict: Literal["pass", "fail", "not comparable"]
    reasons: Sequence[str]  # for any verdict but a pass
    published: Figure | None
    measured: float  # AP; of several runs, the olympic mean
    runs: Sequence[SeedResult] = ()
    target: float | None = None
    seconds_to_target: float | None = None  # the olympic mean; None if too many runs missed the target
    converges_like_reference: bool | None = None  # by MLPerf's convergence-point checker, where it applies


def olympic_mean(values: Sequence[float]) -> float:
    """Without the lowest and the highest, if there are three or more."""
    return fmean(sorted(values)[1:-1] or values)


def judge_weights(model: str, published: Figure | None, measured: float, departures: Sequence[str]) -> Reproduction:
    return Reproduction(model, *_verdict(published, measured, departures, []), published, measured)


def judge_runs(
    model: str,
    published: Figure | None,
    runs: Sequence[SeedResult],
    target: float | None,
    departures: Sequence[str],
    benchmark: Benchmark | None,
    converges: bool | None,
) -> Reproduction:
    """A run that misses the target counts as the slowest, so one of them can be dropped and two cannot."""
    measured = olympic_mean([run.AP for run in runs])
    seconds = olympic_mean([run.seconds if run.reached_target else math.inf for run in runs])
    faults = []
    if benchmark:
        if len(runs) != benchmark.runs:
            departures = [*departures, f"MLPerf scores {benchmark.runs} runs, not {len(runs)}"]
        checks = {
            "more than one run missed the target": math.isfinite(seconds),
            "a log fails the compliance checker": all(run.compliant for run in runs if run.reached_target),
            "the runs fail the convergence-point checker": converges,
        }
        faults = [fault for fault, holds in checks.items() if not holds]
    verdict, reasons = _verdict(published, measured, departures, faults)
    finite = seconds if math.isfinite(seconds) else None
    return Reproduction(model, verdict, reasons, published, measured, runs, target, finite, converges)


def is_compliant(log: Path, benchmark: Benchmark) -> bool:
    """MLPerf's checker, which leaves its report beside `log`."""
    return _passes("compliance_checker", log.parent, "--usage=training", f"--ruleset={benchmark.ruleset}", log.name)


def converges_like_reference(folder: Path, benchmark: Benchmark) -> bool:
    """MLPerf's test that the `result_*.txt` logs in `folder` do not converge faster than its reference runs."""
    return _passes("rcp_checker", folder, "--rcp_usage=training", f"--rcp_version={benchmark.ruleset}", ".")


def summary(result: Reproduction) -> str:
    figure, parts = result.published, []
    if result.runs:
        rows = [
            (
                run.seed,
                run.AP,
                run.epochs,
                run.seconds,
                _yes(run.reached_target if result.target is not None else None),
                _yes(run.compliant),
            )
            for run in result.runs
        ]
        headers = ("seed", "AP", "epochs", "seconds", "reached target", "log accepted")
        parts += [tabulate(rows, headers, floatfmt=("", ".4f", "", ".1f")), ""]
    row = (result.model, figure and figure.AP, result.measured, figure and figure.tolerance, result.verdict)
    headers_ = ("model", "published", "measured", "tolerance", "verdict")
    parts.append(tabulate([row], headers_, floatfmt=".4f", missingval="n/a"))
    parts += [f"  {reason}" for reason in result.reasons]
    if result.target is not None:
        mean = "olympic mean" if len(result.runs) > 2 else "mean"
        seconds = result.seconds_to_target
        parts.append(
            f"time to AP {result.target}: " + (f"{seconds:.1f} s ({mean})" if seconds else "too many runs missed it")
        )
    if result.converges_like_reference is not None:
        parts.append(f"accepted by the convergence-point checker: {_yes(result.converges_like_reference)}")
    return "\n".join([*parts, f"source: {figure.source}"] if figure else parts)


def _verdict(
    published: Figure | None, measured: float, departures: Sequence[str], faults: Sequence[str]
) -> tuple[Literal["pass", "fail", "not comparable"], Sequence[str]]:
    if published is None or departures:
        return "not comparable", departures
    if measured < published.AP - published.tolerance:
        faults = [f"AP is {published.AP - measured:.4f} below the published figure", *faults]
    return "fail" if faults else "pass", faults


def _passes(checker: str, folder: Path, *arguments: str) -> bool:
    """In a process of its own, since each checker takes over the root logger."""
    command = [sys.executable, "-m", f"mlperf_logging.{checker}", f"--log_output={checker}.log", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, check=False).returncode == 0


def _yes(value: bool | None) -> str:
    return {True: "yes", False: "no", None: "n/a"}[value]
