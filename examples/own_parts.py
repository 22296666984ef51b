"""Train with your own transform, loss and callback.

python examples/own_parts.py DATA [key=value ...]
"""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ssd import api
from ssd.models.loss import DetectionLoss, Loss
from ssd.models.matching import Targets
from ssd.training.callbacks import Callback, Evaluation


class SensorNoise:
    """A transform takes a uint8 C x H x W image and a dict with `boxes` and `labels`, and returns both."""

    def __init__(self, levels: float = 6.0) -> None:
        self.levels = levels

    def __call__(self, image: Tensor, target: dict[str, Any]) -> tuple[Tensor, dict[str, Any]]:
        noisy = image + self.levels * torch.randn(image.shape)  # torch's generator is seeded for each sample
        return noisy.clamp(0, 255).to(torch.uint8), target


class TightBoxes(DetectionLoss):
    """A loss is built with (detector, settings). It returns sums, and the weight that they are divided by."""

    def forward(self, logits: Tensor, deltas: Tensor, targets: Targets) -> Loss:
        loss = super().forward(logits, deltas, targets)
        return loss._replace(boxes=2 * loss.boxes)


class PrintBest(Callback):
    def evaluated(self, history: Sequence[Evaluation]) -> None:
        print(f"best AP so far: {max(line['AP'] for line in history):.3f}")


if __name__ == "__main__":
    run = api.train(
        *sys.argv[1:],
        augment=[{"name": "RandomZoom"}, {"name": "SafeHorizontalFlip"}, SensorNoise(levels=4)],
        loss=TightBoxes,
        callbacks=[PrintBest()],
    )
    print(run)
