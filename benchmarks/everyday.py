"""The everyday sizes beside Ultralytics' COCO-pretrained YOLO: accuracy, latency and training time.

    python benchmarks/everyday.py DATA RUNS --peer-python PEER_VENV/bin/python

DATA holds the four data sets, each in a folder of the name below. Runs go to RUNS/EXPERIMENT-SET. Finished ones are
kept and stopped ones carry on, so repeat the command until it prints its tables. Time on quiet cores.
"""

import argparse
import statistics
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tabulate import tabulate

from benchmarks.peers.frame import Contest, Measure, Outcome, hold
from ssd import api
from ssd.benchmark import provenance
from ssd.benchmark.probe import time_calls
from ssd.data.images import read_image
from ssd.runtimes import open_runtime
from ssd.runtimes.openvino_core import core
from ssd.system.files import read_history, read_result, write_result

# Validation AP, as each set's users report it. docs/performance.md has the sources.
PEER_AP = {"aquarium": 0.466, "road_signs": 0.821, "steel_defects": 0.409, "bccd_roboflow": 0.655}
PEER_EPOCHS = 50
TIMED_SET = "aquarium"
LATENCY_ROUNDS, LATENCY_SECONDS = 9, 0.5


class Target(NamedTuple):
    share: float  # of the peers' AP, as a mean over the sets
    latency: float  # at most, as a share of the peer's
    training: float | None  # likewise


TARGETS = {"ssd_fast": Target(0.85, 1 / 3, 1 / 8), "ssd": Target(0.93, 1 / 2, 1 / 2), "ssd_large": Target(1, 3, None)}


def finished_run(experiment: str, name: str, data: Path, runs: Path) -> Path:
    folder = runs / f"{experiment}-{name}"
    if (folder / "export" / "export.json").exists():
        return folder
    if (folder / "config.yaml").exists():
        return api.train(resume=folder)
    as_the_peers_had_it = "data.as_given=true"
    return api.train(
        data / name,
        "stages=[train,evaluate,export,report]",
        as_the_peers_had_it,
        experiment=experiment,
        output_dir=folder,
    )


def accuracy(run: Path, name: str) -> dict[str, Any]:
    coco, int8 = read_result(run / "metrics.json")["coco"], read_result(run / "export" / "export.json")["int8"]
    share = coco["AP"] / PEER_AP[name]
    return {"AP": coco["AP"], "AP50": coco["AP50"], "peer's AP": PEER_AP[name], "share": share, "INT8": int8["ratio"]}


def ask_peer(python: Path, work: str, folder: Path) -> str:
    command = [python, Path(__file__).with_name("yolo_peer.py"), work, folder]
    return subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout


def median_ms(run: Any, items: list[Any]) -> Measure:
    return lambda _: time_calls(run, items, LATENCY_SECONDS).percentile_ms(50)


def our_latency(file: Path, photos: list[Path]) -> Measure:
    """From resized pixels to detections, with decoding and NMS."""
    runtime = open_runtime(file, precision="auto")
    return median_ms(runtime.run, [runtime.prepare(read_image(photo)) for photo in photos])


def peer_latency(file: Path) -> Measure:
    """The network alone, on an input that is already in place."""
    request = core().compile_model(file, "CPU", {"PERFORMANCE_HINT": "LATENCY"}).create_infer_request()
    pixels = request.get_input_tensor().data
    pixels[:] = np.random.default_rng(0).random(pixels.shape)
    return median_ms(lambda _: request.infer(share_outputs=True), [None])


def latency(run: Path, photos: list[Path], peer_files: list[Path]) -> Outcome:
    ours = {file.name: our_latency(file, photos) for file in run.glob("export/*.xml")}
    peers = {file.name: peer_latency(file) for file in peer_files}
    return hold(Contest("latency", "ms", ours, peers), LATENCY_ROUNDS)


def our_training_seconds(experiment: str, data: Path, epochs: int, _: int) -> float:
    """As for the peer: a second epoch with its validation, times the epochs of the whole run."""
    with tempfile.TemporaryDirectory() as scratch:
        words = "stages=[train]", "train.epochs=2", "train.eval_every=1", "device=cpu"
        first, second = read_history(api.train(data, *words, experiment=experiment, output_dir=scratch))
    return epochs * (second["seconds"] - first["seconds"])


def peer_training_seconds(python: Path, work: str, data: Path, _: int) -> float:
    return PEER_EPOCHS * float(ask_peer(python, work, data).splitlines()[-1])


def training_time(runs: dict[str, Path], data: Path, peer_python: Path, rounds: int) -> Outcome:
    ours: dict[str, Measure] = {
        experiment: partial(our_training_seconds, experiment, data, read_history(run)[-1]["epoch"])
        for experiment, run in runs.items()
    }
    peers: dict[str, Measure] = {
        "peer": partial(peer_training_seconds, peer_python, "epoch", data),
        "peer on every core": partial(peer_training_seconds, peer_python, "epoch_on_every_core", data),
    }
    return hold(Contest("training", "s", ours, peers), rounds)


def beside(measured: float, target: float | None, at_least: bool = False) -> str:
    if target is None:
        return f"{measured:.3f}"
    met = measured >= target if at_least else measured <= target
    return f"{measured:.3f} ({'met' if met else 'MISSED'}: {target:.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--peer-python", type=Path, required=True)
    parser.add_argument("--experiments", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--training-rounds", type=int, default=3)
    arguments = parser.parse_args()
    run_of = partial(finished_run, data=arguments.data, runs=arguments.runs)
    scores = [
        {"experiment": experiment, "set": name, **accuracy(run_of(experiment, name), name)}
        for experiment in arguments.experiments
        for name in PEER_AP
    ]

    timed = {experiment: run_of(experiment, TIMED_SET) for experiment in arguments.experiments}
    photos = sorted((arguments.data / TIMED_SET).glob("valid/images/*.jpg"))
    with tempfile.TemporaryDirectory() as scratch:
        ask_peer(arguments.peer_python, "export", Path(scratch))
        latencies = {name: latency(run, photos, sorted(Path(scratch).glob("*.xml"))) for name, run in timed.items()}
    training = training_time(timed, arguments.data / TIMED_SET, arguments.peer_python, arguments.training_rounds)

    summary = []
    for experiment, outcome in latencies.items():
        target, shares = TARGETS[experiment], [row["share"] for row in scores if row["experiment"] == experiment]
        assert outcome.peer is not None
        seconds, peer_seconds = training.figures[experiment].median, training.figures["peer"].median
        summary.append(
            {
                "experiment": experiment,
                "share of AP": beside(statistics.fmean(shares), target.share, at_least=True),
                "least share": f"{min(shares):.3f}",
                "ms": f"{outcome.figures[outcome.ours].median:.2f} / {outcome.figures[outcome.peer].median:.2f}",
                "share of latency": beside(1 / outcome.ratios[outcome.peer].median, target.latency),
                "training s": f"{seconds:.0f} / {peer_seconds:.0f}",
                "share of training": beside(seconds / peer_seconds, target.training),
                "with the peer on every core": f"{seconds / training.figures['peer on every core'].median:.3f}",
            }
        )
    setting = {"machine": provenance.machine(), "versions": provenance.versions()}
    write_result(
        arguments.runs / "everyday.json", setting | {"scores": scores, "latency": latencies, "training": training}
    )
    print(tabulate(scores, "keys", floatfmt=".3f"), tabulate(summary, "keys"), sep="\n\n")


if __name__ == "__main__":
    main()
