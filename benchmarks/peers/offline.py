"""LoadGen's Offline scenario, with real answers, against OpenVINO's `benchmark_app` on the same file and images."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.peers.frame import Contest, Context, run_python
from ssd.benchmark.conversion import convert_checkpoint
from ssd.benchmark.scenarios import measure
from ssd.benchmark.workload import Workload
from ssd.config.benchmark import BenchmarkSettings
from ssd.config.runtime import Precision
from ssd.data.dataset import Dataset
from ssd.errors import SsdError
from ssd.runtimes import CHECKPOINT_SUFFIXES, open_runtime
from ssd.runtimes.scoring import load_sample

_BENCHMARK_APP = "from openvino.tools.benchmark.main import main; main()"


def ssd300(context: Context) -> Iterator[Contest]:
    yield _contest("SSD300-ResNet34", context.files["ssd300"], "int8", context.dataset("coco_root"), context, 0.9)


def everyday(context: Context) -> Iterator[Contest]:
    yield _contest("the everyday model", context.files["everyday"], "auto", context.dataset(), context, 0.9)


def _contest(
    name: str, weights: Path, precision: Precision, dataset: Dataset, context: Context, target: float
) -> Contest:
    seconds = math.ceil(context.seconds)  # benchmark_app takes whole ones
    settings = BenchmarkSettings(
        runtime="openvino",
        precision=precision,
        scenarios=("offline",),
        modes=("performance",),
        profile="quick",
        quick_seconds=seconds,
        scope="mlperf",
        latency_bound_ms=100,
    )
    path = weights
    if weights.suffix in CHECKPOINT_SUFFIXES:
        path = convert_checkpoint(weights, settings, dataset, dataset.split("val"), context.scratch)
    workload = Workload(open_runtime(path, precision="auto", throughput=True), dataset.split("val"))
    workload.warm_up()
    inputs = _input_arguments(workload, context.new_folder())

    def ours(_: int) -> float:
        result = measure(workload, "offline", settings, context.new_folder())
        if not (result.valid and result.value):
            raise SsdError(f"LoadGen's verdict is INVALID. {result.reason}")
        return result.value

    def theirs(_: int) -> float:
        options = "-d", "CPU", "-hint", "throughput", "-t", str(seconds)
        output = run_python("-c", _BENCHMARK_APP, "-m", path, *options, *inputs)[1]
        return float(re.findall(r"Throughput:\s*([\d.]+) FPS", output)[-1])

    title = f"Offline, {name} in {workload.runtime.precision}"
    return Contest(title, "images/s", {"LoadGen": ours}, {"benchmark_app": theirs}, target)


def _input_arguments(workload: Workload, folder: Path) -> list[str]:
    """The same images in turn, since the cost of NMS depends on them. By default it repeats one for each request."""
    folder.mkdir(parents=True, exist_ok=True)
    for index in workload.loaded:
        batch = load_sample(workload.runtime, workload.split, index).pixels[None]
        np.save(folder / f"{index}.npy", batch)
    shape = ",".join(map(str, batch.shape))
    return ["-shape", f"[{shape}]", "-i", str(folder), "-inference_only", "false"]
