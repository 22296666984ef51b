"""The CUDA path, checked against the CPU's results and timed beside torchvision with mixed precision.

It runs on generated scenes with untrained weights, so it needs no download, and no OpenVINO.
"""

import copy
import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from msgspec.structs import replace

from benchmarks.peers import stock_training as stock
from benchmarks.peers.agreement import agreement
from benchmarks.peers.frame import Contest, Context
from benchmarks.peers.training import new_trainer, rate, reference_config, stock_steps
from ssd.core.detections import Image
from ssd.data.classes import align
from ssd.data.dataset import open_dataset
from ssd.data.images import load_image
from ssd.data.synthetic import write_scenes
from ssd.errors import SsdError
from ssd.models.detector import Detector
from ssd.models.importers import to_torchvision
from ssd.runtimes.torch_runtime import TorchRuntime
from ssd.system.hardware import autocast, pick_device, pick_precision
from ssd.training.loop import Trainer

_CHECK_STEPS, _LOSS_TOLERANCE, _MIN_AGREEMENT = 4, 0.03, 0.8  # the tolerances allow for half precision
_CHECK_BATCH_SIZE = 8
_WARM_UP_STEPS = {"cuda": 4, "cpu": 0}  # until the graph is captured
_LEARNING_STEPS = {"cuda": 100, "cpu": 1}  # until it detects something: the work of NMS depends on the scores
_VARIANTS = {
    "ours": (),
    "ours, compiled": ("train.compile=true",),
}


def ssd300(context: Context) -> Iterator[Contest]:
    device = pick_device(context.device)
    precision, batch_size = pick_precision("auto", device), stock.BATCH_SIZES[device.type]
    write_scenes(context.scratch / "scenes", {"train": 4 * batch_size, "val": 1}, size=(640, 480))
    split = open_dataset(replace(context.data, root=(context.scratch / "scenes",), layout="auto", as_given=True)).split(
        "train"
    )
    split = stock.annotated(align(split, [*split.classes, *map(str, range(80 - len(split.classes)))]))  # as COCO
    images = [load_image(split, index) for index in range(batch_size)]

    def trainer(size: int, *words: str) -> Trainer:
        batches = f"train.batch_size={size}", "train.micro_batch_size=null"
        return new_trainer(reference_config("mlperf_ssd300", "ssd", *batches, *words), split, context.scratch)

    expected = _mean_loss(trainer(_CHECK_BATCH_SIZE, "device=cpu", "precision=fp32"))
    loss = _mean_loss(trainer(_CHECK_BATCH_SIZE, f"device={device}"))
    if not math.isclose(loss, expected, rel_tol=_LOSS_TOLERANCE):
        raise SsdError(f"the loss is {loss:.4f} on {device}, and {expected:.4f} on the CPU")
    facts: dict[str, Any] = {"loss on the CPU": expected, "loss on the device": loss}
    variants = _VARIANTS if device.type == "cuda" else {"ours": ()}
    trainers = {label: trainer(batch_size, f"device={device}", *words) for label, words in variants.items()}
    timed = partial(rate, images=batch_size, context=context)
    theirs = stock_steps("mlperf_ssd300", "ssd", split, context.threads - 1, precision, str(device))
    steps = {label: each.steps() for label, each in trainers.items()}
    for running in steps.values():
        _advance(running, _WARM_UP_STEPS[device.type])
    ours = {label: timed(running) for label, running in steps.items()}
    yield Contest(
        f"Training SSD300-ResNet34 on {device}", "images/s", ours, {"stock, AMP": timed(theirs)}, 2, facts=facts
    )

    learner = trainers["ours"].learner
    _advance(steps["ours"], _LEARNING_STEPS[device.type])
    learner.publish()
    runtime = TorchRuntime(learner.detector, device, precision, batch_size, cuda_graphs=True)
    reference = TorchRuntime(learner.detector, "cpu").detect(images[:8])
    share = agreement(runtime.detect(images)[:8], reference, images[:8])
    if share < _MIN_AGREEMENT and any(map(len, reference)):
        raise SsdError(f"only {share:.0%} of the detections on {device} agree with the CPU's")
    yield Contest(
        f"Inference of SSD300-ResNet34 on {device}, batch {batch_size}",
        "images/s",
        {"ours": timed(map(runtime.detect, itertools.repeat(images)))},
        {"stock, AMP": timed(_stock_detections(learner.detector, images, device, precision))},
        target=2,
        facts={"agreement with the CPU": share, "detections compared": sum(map(len, reference))},
    )


def _advance(steps: Iterator[None], count: int) -> None:
    for _ in itertools.islice(steps, count):
        pass


def _mean_loss(trainer: Trainer) -> float:
    """Over the first steps, which have the same samples on any device."""
    for _ in itertools.islice(trainer.steps(), _CHECK_STEPS):
        trainer.read_losses()
    return trainer.state.loss_sum / _CHECK_STEPS


def _stock_detections(
    detector: Detector, images: list[Image], device: torch.device, precision: str
) -> Iterator[object]:
    model = to_torchvision(copy.deepcopy(detector).cpu()).to(device, memory_format=torch.channels_last)
    while True:
        with torch.inference_mode(), autocast(device, precision):
            found = model([torch.from_numpy(image).to(device).permute(2, 0, 1) / 255 for image in images])
        yield [{key: value.cpu() for key, value in each.items()} for each in found]
