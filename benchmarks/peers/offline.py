"""LoadGen's Offline scenario, with normalisation and NMS, against OpenVINO's `benchmark_app` on the bare network."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import openvino as ov

from benchmarks.peers.frame import Contest, Context, run_python
from ssd.benchmark.conversion import convert_checkpoint
from ssd.benchmark.scenarios import measure
from ssd.benchmark.workload import Workload
from ssd.config.benchmark import BenchmarkSettings
from ssd.config.runtime import Precision
from ssd.data.dataset import Dataset
from ssd.errors import SsdError
from ssd.export.program import STAGES
from ssd.runtimes import open_runtime
from ssd.runtimes.openvino_core import core

_BENCHMARK_APP = "from openvino.tools.benchmark.main import main; main()"


def ssd300(context: Context) -> Iterator[Contest]:
    yield _contest("SSD300-ResNet34", context.files["ssd300"], "int8", context.dataset("coco_root"), context, 0.9)


def everyday(context: Context) -> Iterator[Contest]:
    yield _contest("the default model", context.files["everyday"], "auto", context.dataset(), context, 0.8)


def _contest(
    name: str, checkpoint: Path, precision: Precision, dataset: Dataset, context: Context, target: float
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
    path = convert_checkpoint(checkpoint, settings, dataset, dataset.split("val"), context.scratch)
    workload = Workload(open_runtime(path, precision="auto", throughput=True), dataset.split("val"))
    workload.warm_up()
    bare = _cut_out_network(path, workload.runtime.spec.input_size)

    def ours(_: int) -> float:
        result = measure(workload, "offline", settings, context.new_folder())
        if not (result.valid and result.value):
            raise SsdError(f"LoadGen's verdict is INVALID. {result.reason}")
        return result.value

    def theirs(_: int) -> float:
        output = run_python("-c", _BENCHMARK_APP, "-m", bare, "-d", "CPU", "-hint", "throughput", "-t", str(seconds))[1]
        return float(re.findall(r"Throughput:\s*([\d.]+) FPS", output)[-1])

    title = f"Offline with NMS, {name} in {workload.runtime.precision}"
    return Contest(title, "images/s", {"LoadGen": ours}, {"benchmark_app, network alone": theirs}, target)


def _cut_out_network(path: Path, size: tuple[int, int]) -> Path:
    """The same layers and weights as a file of their own, with a static shape."""
    model = core().read_model(path)
    pixels, *raw = (output.get_node().input_value(0) for output in model.add_outputs(list(STAGES)))
    parameter = ov.opset13.parameter([1, 3, *size], ov.Type.f32, "pixels")
    for reader in pixels.get_target_inputs():
        reader.replace_source_output(parameter.output(0))
    network = ov.Model(raw, [parameter])
    network.validate_nodes_and_infer_types()
    bare = path.with_name("network.xml")
    ov.save_model(network, bare, compress_to_fp16=False)
    return bare
