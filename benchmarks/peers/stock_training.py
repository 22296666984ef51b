"""torchvision's detectors trained as its reference scripts do it: its transforms, its model, its loss."""

import math
import time
from collections.abc import Iterator
from typing import Any

import PIL.Image
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import tv_tensors
from torchvision.transforms import v2

from ssd.config.compose import compose
from ssd.core.detections import Detections
from ssd.core.structures import Split
from ssd.data.dataset import Dataset as Data
from ssd.evaluation.coco import score
from ssd.models.importers import to_torchvision
from ssd.system.hardware import autocast
from ssd.training.callbacks import Evaluation
from ssd.training.start import initial_detector

BATCH_SIZES = {"cpu": 8, "cuda": 128}
_EPOCHS, _PEAK_LR = 20, 2e-3  # with AdamW and one cycle, which learns far sooner than the published SGD recipe

Example = tuple[Tensor, dict[str, Tensor]]


def preset(name: str, resize: int | None = None) -> v2.Compose:
    """The reference's `ssd` or `ssdlite` augmentation, or `none`. As shipped, the model does the resize."""
    crop_and_flip = [v2.RandomIoUCrop(), v2.RandomHorizontalFlip()]
    zoom_out = v2.RandomZoomOut({tv_tensors.Image: (123, 117, 104), PIL.Image.Image: (123, 117, 104), "others": 0})
    steps = {"ssd": [v2.RandomPhotometricDistort(), zoom_out, *crop_and_flip], "ssdlite": crop_and_flip, "none": []}[
        name
    ]
    sized = [v2.Resize((resize, resize))] if resize else []
    to_float = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    return v2.Compose([*steps, v2.SanitizeBoundingBoxes(), *sized, *to_float, v2.ToPureTensor()])


class Examples(Dataset[Example]):
    def __init__(self, split: Split, transform: v2.Compose, as_tensor: bool = False) -> None:
        self.split, self.transform, self.as_tensor = split, transform, as_tensor

    def __len__(self) -> int:
        return len(self.split)

    def __getitem__(self, index: int) -> Example:
        image, rows = PIL.Image.open(self.split.path(index)).convert("RGB"), self.split.rows(index)
        corners = torch.tensor(self.split.boxes[rows], dtype=torch.float32)
        boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=image.size[::-1])
        target = {"boxes": boxes, "labels": torch.tensor(self.split.labels[rows]) + 1}
        return self.transform(v2.functional.to_image(image) if self.as_tensor else image, target)


def annotated(split: Split) -> Split:
    """The reference leaves out crowds, and images with no box, on which its IoU crop would never end."""
    split = split.keep_boxes(~split.crowd).with_clean_boxes()
    return split.subset([index for index in range(len(split)) if len(split.labels[split.rows(index)])])


def stock_model(model: str, split: Split, seed: int, pretrained: bool) -> nn.Module:
    settings = compose("train", [f"model={model}", f"model.pretrained={pretrained}"]).model
    stock = to_torchvision(initial_detector(settings, split, None, seed))
    return stock.requires_grad_(True)


def steps(
    model: nn.Module, optimizer: torch.optim.Optimizer, examples: Examples, workers: int = 0, precision: str = "fp32"
) -> Iterator[None]:
    """Train without end, pausing after each step."""
    device = next(model.parameters()).device
    loader = DataLoader(
        examples,
        BATCH_SIZES[device.type],
        shuffle=True,
        drop_last=True,
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=device.type == "cuda",
        collate_fn=list,
    )
    while True:
        for batch in loader:
            images = [image.to(device, non_blocking=True) for image, _ in batch]
            targets = [
                {key: value.to(device, non_blocking=True) for key, value in target.items()} for _, target in batch
            ]
            with autocast(device, precision):
                loss: Any = sum(model.train()(images, targets).values())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield


def fit_ssdlite(
    data: Data, seed: int, target: float = math.inf, seconds: float | None = None
) -> tuple[nn.Module, list[Evaluation]]:
    """From an ImageNet backbone: 20 epochs, or as many as fit in `seconds`. It stops at the `target` AP."""
    start = time.monotonic()
    train, val = annotated(data.split("train")), data.split("val")
    model = stock_model("ssdlite320", train, seed, pretrained=True)
    optimizer = torch.optim.AdamW(model.parameters(), _PEAK_LR, fused=True)
    steps_per_epoch = len(train) // BATCH_SIZES["cpu"]
    curve: list[Evaluation] = []
    done = 0.0
    optimizer.param_groups[0]["lr"] = _one_cycle(done)
    for step, _ in enumerate(steps(model, optimizer, Examples(train, preset("ssdlite"))), 1):
        done = (time.monotonic() - start) / seconds if seconds else step / (_EPOCHS * steps_per_epoch)
        optimizer.param_groups[0]["lr"] = _one_cycle(done)
        # Scoring costs it training time, so it is scored no more often than the question needs.
        if done >= 1 or step % (steps_per_epoch * (3 if seconds else 1 if done > 0.3 else 3)) == 0:
            coco = _score(model, val)
            curve.append({"seconds": time.monotonic() - start, "AP": coco["AP"], "AP50": coco["AP50"]})
            if done >= 1 or coco["AP"] >= target:
                break
    return model, curve


def _one_cycle(done: float, rise: float = 0.1) -> float:
    phase = done / rise - 1 if done < rise else min((done - rise) / (1 - rise), 1)
    return _PEAK_LR * max((1 + math.cos(math.pi * phase)) / 2, 0.04 if done < rise else 0)


@torch.inference_mode()
def _score(model: nn.Module, split: Split) -> dict[str, Any]:
    """With our scorer, which is faster than its own."""
    found = []
    for batch in DataLoader(Examples(split, preset("none")), BATCH_SIZES["cpu"], collate_fn=list):
        for each in model.eval()([image for image, _ in batch]):
            found.append(Detections(each["boxes"].numpy(), each["scores"].numpy(), each["labels"].numpy() - 1))
    return score(split, found).coco
