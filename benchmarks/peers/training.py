"""Images per second through augmentation, and through a whole training step on the same network."""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import torch

from benchmarks.peers import stock_training as stock
from benchmarks.peers.frame import Contest, Context
from ssd.config.compose import compose
from ssd.config.train import TrainConfig
from ssd.core.structures import Split
from ssd.data.augmentation import Augmentation
from ssd.data.loader import Batches, Job
from ssd.data.samples import Samples
from ssd.models import make_spec
from ssd.system.hardware import autocast
from ssd.training.loop import Trainer
from ssd.training.start import initial_detector
from ssd.training.validation import validate

_LARGE_PHOTO = (2048, 1536)


def augmentation(context: Context) -> Iterator[Contest]:
    """From the JPEG file to a 300x300 sample, with no cache, on one thread."""
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    small = stock.annotated(context.dataset("coco_root").split("train"))
    config = reference_config("mlperf_ssd300", "ssd")
    for title, split in (("COCO photos", small), ("3-megapixel photos", _enlarged(small, context.scratch))):
        batches = Batches(Samples(split, Augmentation(config.augment, make_spec(config.model, split.classes))))
        ours = (batches[Job([index % len(split)], [(0, index, 0)], True)] for index in itertools.count())
        peers = {
            f"stock, {backend}": rate(
                _cycle(stock.Examples(split, stock.preset("ssd", 300), backend == "tensor")), 1, context
            )
            for backend in ("PIL", "tensor")
        }
        yield Contest(
            f"SSD augmentation on one core, {title}", "images/s", {"ours": rate(ours, 1, context)}, peers, target=5
        )
    cv2.setNumThreads(-1)


def step(context: Context) -> Iterator[Contest]:
    """With loading from JPEG files and no cache, at batch 8."""
    torch.set_num_threads(context.threads)
    split = stock.annotated(context.dataset("coco_root").split("train"))
    for title, model, preset in (("SSD300-ResNet34", "mlperf_ssd300", "ssd"), ("SSDLite", "ssdlite320", "ssdlite")):
        config = reference_config(model, preset, f"train.batch_size={stock.BATCH_SIZES['cpu']}", "device=cpu")
        trainer = new_trainer(config, split, context.scratch)
        timed = partial(rate, images=stock.BATCH_SIZES["cpu"], context=context)
        theirs = partial(stock_steps, model, preset, split)
        shown = {"our bare forward and backward": timed(_bare_steps(trainer))}
        if trainer.learner.precision == "bf16":  # nobody would use it where it is emulated
            shown["stock, bf16 autocast"] = timed(theirs(0, "bf16"))
        yield Contest(
            f"Training {title}",
            "images/s",
            {"ours": timed(trainer.steps())},
            {f"stock, {workers} workers": timed(theirs(workers)) for workers in (0, context.threads)},
            target=2,
            shown=shown,
        )


def new_trainer(config: TrainConfig, split: Split, folder: Path) -> Trainer:
    detector = initial_detector(config.model, split, None, config.seed)
    return Trainer(detector, split, partial(validate, split=split, settings=config.evaluation), config, folder)


def stock_steps(
    model: str, preset: str, split: Split, workers: int, precision: str = "fp32", device: str = "cpu"
) -> Iterator[None]:
    network = stock.stock_model(model, split, 0, pretrained=False).to(device)
    optimizer = torch.optim.SGD(network.parameters(), 1e-4, momentum=0.9, weight_decay=5e-4)
    return stock.steps(network, optimizer, stock.Examples(split, stock.preset(preset)), workers, precision)


def reference_config(experiment: str, preset: str, *words: str) -> TrainConfig:
    """`experiment`, with the augmentation that torchvision calls `preset`."""
    augment = compose("train", [f"+experiment={'ssd300_vgg16' if preset == 'ssd' else 'ssdlite320'}"]).augment
    settings = ["model.pretrained=false", "train.cache_mb=0", "train.epochs=100000", "train.compile=false", *words]
    return compose("train", [f"+experiment={experiment}", *settings], {"augment": augment})


def _bare_steps(trainer: Trainer) -> Iterator[None]:
    learner = trainer.learner
    images = torch.randn(stock.BATCH_SIZES["cpu"], *learner.detector.spec.input_size, 3).permute(0, 3, 1, 2)
    while True:
        learner.live.zero_grad()
        with autocast(learner.device, learner.precision):
            logits, deltas = learner.live(images)
        (logits.sum() + deltas.sum()).backward()
        yield


def _cycle(examples: stock.Examples) -> Iterator[object]:
    return (examples[index] for index in itertools.cycle(range(len(examples))))


def rate(work: Iterator[object], images: int, context: Context) -> Callable[[int], float]:
    def measure(_: int) -> float:
        next(work)  # warms up, and uses up a batch that workers made while another contender ran
        start, count = _when_idle(), 0
        while time.perf_counter() - start < context.seconds:
            next(work)
            count += images
        return count / (_when_idle() - start)

    return measure


def _when_idle() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def _enlarged(split: Split, folder: Path) -> Split:
    paths = [folder / f"{index}.jpg" for index in range(len(split))]
    for index, path in enumerate(paths):
        PIL.Image.open(split.path(index)).convert("RGB").resize(_LARGE_PHOTO).save(path, quality=90)
    scales = np.tile(_LARGE_PHOTO / split.sizes, 2)[split.box_images()]
    sizes = np.tile(np.array(_LARGE_PHOTO, np.int32), (len(split), 1))
    return replace(split, paths=np.array([bytes(path) for path in paths]), sizes=sizes, boxes=split.boxes * scales)
