"""From a decoded image to its detections: our export against torchvision's, in latency and in throughput."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace

from benchmarks.peers.agreement import agreement
from benchmarks.peers.frame import Contest, Context, run_ssd
from benchmarks.peers.stock import Deployment, Stock
from ssd.benchmark.probe import time_calls
from ssd.checkpoint import load_detector, read_tensors
from ssd.config.compose import compose
from ssd.core.detections import Image
from ssd.data.classes import align
from ssd.data.dataset import Dataset
from ssd.data.images import load_image
from ssd.errors import SsdError
from ssd.export.quantization import readable_sample
from ssd.export.scoring import average_precision
from ssd.models.detector import Detector
from ssd.models.importers import import_detector
from ssd.runtimes import open_runtime
from ssd.runtimes.torch_runtime import TorchRuntime

Deploy = Callable[[bool], Deployment]  # for throughput, or else for latency
_MAX_IMAGES, _CALIBRATION_IMAGES = 200, 100
_MIN_AP_RATIO = 0.99
_MIN_AGREEMENT = 0.9
_NNCF = "stock, OpenVINO with NNCF"


def ssdlite320(context: Context) -> Iterator[Contest]:
    yield from _contests("SSDLite", context.files["ssdlite320"], context.dataset("coco_root"), context, target=5)


def ssd300(context: Context) -> Iterator[Contest]:
    dataset = context.dataset("coco_root")
    yield from _contests("SSD300-ResNet34", context.files["ssd300"], dataset, context, target=2, float_peers=True)


def preset(context: Context) -> Iterator[Contest]:
    dataset = context.dataset()
    settings = compose("benchmark", ["model=ssdlite320"]).model
    stock = import_detector(read_tensors(context.files["stock_state"]), settings, dataset.classes)
    yield from _contests("fastest preset", context.files["preset"], dataset, context, target=2, theirs=stock)


def _contests(
    name: str,
    checkpoint: Path,
    dataset: Dataset,
    context: Context,
    target: float,
    theirs: Detector | None = None,
    float_peers: bool = False,
) -> Iterator[Contest]:
    """Both sides have the weights of `checkpoint`, unless `theirs` is given.

    The peer's float forms always count. Ours, and NNCF's, count only if they keep 99% of the stock model's AP.
    """
    torch.set_num_threads(context.threads)
    detector = load_detector(checkpoint)
    split = align(dataset.split("val"), detector.spec.classes)
    split = split.subset(range(min(len(split), _MAX_IMAGES)))
    images = [load_image(split, index) for index in range(len(split))]
    calibration = readable_sample(dataset.split("train"), _CALIBRATION_IMAGES)
    examples = [load_image(calibration, index) for index in range(len(calibration))]
    stock = Stock(theirs or detector, examples, context.scratch, context.threads)
    reference = list(map(stock.eager().detect, images))
    facts: dict[str, Any] = {"AP, stock in fp32": average_precision(split, reference)}
    if theirs is None:
        # torchvision always clips before NMS. Export's own verification ties its files to the checkpoint.
        detector.spec = replace(detector.spec, nms=replace(detector.spec.nms, clip=True))
        facts["agreement"] = agreement(TorchRuntime(detector, "cpu").detect(images), reference, images)
        if not facts["agreement"] >= _MIN_AGREEMENT:
            raise SsdError(f"only {facts['agreement']:.0%} of the detections of {checkpoint} agree with torchvision's")

    ours, peers = _our_forms(_export(checkpoint, dataset, context.new_folder())), _stock_forms(stock, facts)
    counted = set()
    for label, deploy in (ours | peers).items():
        facts[f"AP, {label}"] = ap = average_precision(split, list(map(deploy(False).detect, images)))
        share = 1 if theirs and label in ours else _MIN_AP_RATIO  # another model has to match theirs in full
        accurate = ap >= share * facts["AP, stock in fp32"]
        if (accurate and not float_peers) if label == _NNCF else (accurate or label in peers):
            counted.add(label)
    if not counted & set(ours):
        raise SsdError(f"no export of {checkpoint} reaches the stock model's AP: {facts}")

    for throughput, kind, unit in ((False, "Latency", "ms"), (True, "Throughput", "images/s")):
        timers = {
            label: partial(_time, deploy(throughput), images, context.seconds, throughput)
            for label, deploy in (ours | peers).items()
        }
        yield Contest(
            f"{kind}, {name} with {len(detector.spec.classes)} classes",
            unit,
            {label: timers[label] for label in ours if label in counted},
            {label: timers[label] for label in peers if label in counted},
            target,
            shown={label: timer for label, timer in timers.items() if label not in counted},
            facts=facts,
        )


def _export(checkpoint: Path, dataset: Dataset, folder: Path) -> list[Path]:
    """By the command that a user would run. Its INT8 file is absent if that could not keep the accuracy."""
    data = [] if dataset.synthetic else [f"data.root={dataset.root}"]
    try:
        run_ssd("export", f"weights={checkpoint}", *data, "export.targets=[openvino]", f"output_dir={folder}")
    except SsdError:
        if not (folder / "model.xml").exists():
            raise
    return sorted(folder.glob("*.xml"))


def _our_forms(files: Sequence[Path]) -> dict[str, Deploy]:
    def deploy(path: Path, precision: str, throughput: bool) -> Deployment:
        runtime = open_runtime(path, precision=precision, throughput=throughput)
        return Deployment(lambda image: runtime.detect([image])[0], runtime.workers)

    precisions = ("auto", "fp32")
    return {f"ours, {path.name} {each}": partial(deploy, path, each) for path in files for each in precisions}


def _stock_forms(stock: Stock, facts: dict[str, Any]) -> dict[str, Deploy]:
    forms: dict[str, Deploy] = {
        "stock, OpenVINO": stock.openvino,
        "stock, OpenVINO fp32": partial(stock.openvino, INFERENCE_PRECISION_HINT="f32"),
        "stock, ONNX Runtime": stock.onnx_runtime,
        "stock, torch": lambda _: stock.eager(),
    }
    try:
        forms[_NNCF] = partial(stock.openvino, model=stock.quantized())
    except Exception as error:  # a finding about the peer, whatever its kind
        facts["NNCF failed on the stock export"] = " ".join(str(error).split())[:200]
    return forms


def _time(deployment: Deployment, images: Sequence[Image], seconds: float, throughput: bool, _: int) -> float:
    timing = time_calls(lambda batch: deployment.detect(batch[0]), images, seconds, deployment.callers)
    return timing.images_per_s if throughput else timing.percentile_ms(50)
