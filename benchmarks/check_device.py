"""Check the whole job on a device, through the commands that users run. It needs no data and no network.

    python benchmarks/check_device.py                 # CUDA
    python benchmarks/check_device.py --device cpu

A check that fails does not stop the rest. The outcome of each goes to `device_check.json`, beside its logs.
"""

import argparse
import math
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import ssd
from ssd.benchmark import provenance
from ssd.data.synthetic import cached_scenes
from ssd.system.files import new_output_dir, read_history, read_result, write_result
from ssd.system.machine import usable_cores

ROOT = Path(__file__).resolve().parents[1]
SHORT_RUN = ("stages=[train]", "train.epochs=3", "train.eval_every=1", "model.input_size=[128,160]", "train.workers=2")
MIN_AP50 = 0.6  # after the short run
LOSS_TOLERANCE = 0.05  # relative, on an epoch's mean; it allows for half precision
MIN_AGREEMENT = {"fp32": 0.99, "auto": 0.9}

Facts = dict[str, Any]


class CheckError(Exception):
    """What was seen, where something else was expected."""


@dataclass(frozen=True)
class Job:
    """Runs commands for the checks. Each has a name, which its folder and its log take."""

    device: str
    folder: Path
    deadline: float
    overrides: list[str]  # for every training run

    def start(self, name: str, script: str, *words: str) -> "subprocess.Popen[bytes]":
        command = [sys.executable, str(ROOT / script), f"device={self.device}", f"output_dir={self.folder / name}"]
        with (self.folder / f"{name}.log").open("ab") as log:
            return subprocess.Popen([*command, *words], stdout=log, stderr=log)

    def finish(self, name: str, process: "subprocess.Popen[bytes]", status: int = 0) -> Path:
        try:
            process.wait(self.deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            process.kill()
            raise CheckError("out of time") from None
        if process.returncode != status:
            last_lines = (self.folder / f"{name}.log").read_text(encoding="utf-8").splitlines()[-1:]
            raise CheckError(f"exit status {process.returncode}: {''.join(last_lines)}")
        return self.folder / name

    def run(self, name: str, script: str, *words: str) -> Path:
        return self.finish(name, self.start(name, script, *words))


def learnt(run: Path) -> Facts:
    lines = read_history(run)
    if lines[-1]["AP50"] < MIN_AP50:
        raise CheckError(f"AP50 is {lines[-1]['AP50']:.3f}, under {MIN_AP50}")
    return {"first epoch's loss": lines[0]["loss"], "AP": lines[-1]["AP"], "AP50": lines[-1]["AP50"]}


def plain_training(job: Job) -> Facts:
    """In fp32, with no graphs and no compiler. The other runs are held to it."""
    return learnt(job.run("plain", "train.py", *SHORT_RUN, *job.overrides, "precision=fp32", "train.cuda_graphs=false"))


def stopped_and_resumed(job: Job, precision: str) -> Facts:
    process = job.start(precision, "train.py", *SHORT_RUN, *job.overrides, f"precision={precision}")
    saved = job.folder / precision / "checkpoints" / "last.pt"
    while not saved.exists() and process.poll() is None and time.monotonic() < job.deadline:
        time.sleep(0.005)
    process.send_signal(signal.SIGTERM)
    run = job.finish(precision, process, status=1)
    return learnt(job.run(precision, "train.py", f"resume={run}"))


def compiled_training(job: Job) -> Facts:
    return learnt(job.run("compiled", "train.py", *SHORT_RUN, *job.overrides, "train.compile=true"))


def same_losses(job: Job) -> Facts:
    losses = {name: read_history(job.folder / name)[0]["loss"] for name in ("plain", "bf16", "fp16", "compiled")}
    if not all(math.isclose(loss, losses["plain"], rel_tol=LOSS_TOLERANCE) for loss in losses.values()):
        raise CheckError(f"the first epoch's losses differ: {losses}")
    return losses


def same_detections(job: Job) -> Facts:
    from benchmarks.peers.agreement import agreement
    from ssd.data.images import read_image

    weights = job.folder / "plain" / "checkpoints" / "best.pt"
    images = [read_image(path) for path in sorted(cached_scenes().glob("val/*.jpg"))]
    expected = ssd.load(weights, "cpu").predict(images, min_score=0.2)
    shares = {
        precision: agreement(ssd.load(weights, job.device, precision).predict(images, min_score=0.2), expected, images)
        for precision in MIN_AGREEMENT
    }
    if any(shares[precision] < least for precision, least in MIN_AGREEMENT.items()):
        raise CheckError(f"too few detections agree with the CPU's: {shares}")
    return shares


def scenarios(job: Job) -> Facts:
    """The command fails unless LoadGen finds all four VALID."""
    weights = job.folder / "plain" / "checkpoints" / "best.pt"
    run = job.run("scenarios", "scripts/benchmark.py", f"weights={weights}", "quick_seconds=1")
    (row,) = read_result(run / "benchmark.json")["rows"]
    figures = {f"{name}, {result['metric']}": result["value"] for name, result in row["scenarios"].items()}
    return {"device": row["device_name"] or row["device"], **figures}


def rates(job: Job) -> Facts:
    run = job.run("rates", "scripts/compare_peers.py", "works=[cuda]", "rounds=3", "seconds=2")
    outcomes = read_result(run / "peers.json")["outcomes"]
    return {each["title"]: {name: side["median"] for name, side in each["figures"].items()} for each in outcomes}


TRAINING: dict[str, Callable[[Job], Facts]] = {
    "compiled training": compiled_training,
    "plain training": plain_training,
    "bf16, stopped and resumed": partial(stopped_and_resumed, precision="bf16"),
    "fp16, stopped and resumed": partial(stopped_and_resumed, precision="fp16"),
}
ONE_AT_A_TIME: dict[str, Callable[[Job], Facts]] = {
    "losses against the plain run's": same_losses,
    "detections against the CPU's": same_detections,
    "LoadGen's scenarios": scenarios,
    "images/s beside torchvision": rates,
}


def outcome(job: Job, name: str, check: Callable[[Job], Facts]) -> Facts:
    start = time.monotonic()
    try:
        result = {"passed": True, "facts": check(job)}
    except Exception as error:  # whatever it is, the other checks still run
        result = {"passed": False, "error": f"{type(error).__name__}: {error}"}
    print(f"{'ok    ' if result['passed'] else 'FAILED'} {name}: {result.get('facts') or result['error']}", flush=True)
    return {"check": name, "seconds": round(time.monotonic() - start, 1), **result}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--output-dir", type=Path)
    parser.add_argument("--minutes", type=float, default=8, help="commands that would run past this fail")
    parser.add_argument("overrides", nargs="*", help="settings for every training run")
    arguments = parser.parse_args()
    folder = new_output_dir(arguments.output_dir, "check-device")
    job = Job(arguments.device, folder, time.monotonic() + 60 * arguments.minutes, arguments.overrides)
    with ThreadPoolExecutor(max(usable_cores() // 4, 1)) as pool:
        checks = list(pool.map(partial(outcome, job), TRAINING, TRAINING.values()))
    checks += [outcome(job, name, check) for name, check in ONE_AT_A_TIME.items()]
    setting = {"device": job.device, "machine": provenance.machine(), "versions": provenance.versions()}
    write_result(folder / "device_check.json", setting | {"checks": checks})
    print(f"wrote {folder / 'device_check.json'}")
    return 0 if all(check["passed"] for check in checks) else 1


if __name__ == "__main__":
    raise SystemExit(main())
