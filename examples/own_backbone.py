"""Train on your own backbone, and open the checkpoint again. Exported files need none of this code.

python examples/own_backbone.py DATA PHOTO [key=value ...]
"""

import sys
from itertools import pairwise

from torch import Tensor, nn

import ssd
from ssd import api


class PlainNet(nn.Module):
    """A backbone returns its feature maps, finest first. Their strides and channels are measured."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        channels = pairwise([3, width, width, 2 * width, 4 * width, 4 * width])
        self.stages = nn.ModuleList(
            nn.Sequential(nn.Conv2d(before, after, 3, 2, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU())
            for before, after in channels
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [images]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]


if __name__ == "__main__":
    data, photo, *overrides = sys.argv[1:]
    run = api.train(data, *overrides, backbone=PlainNet)
    print(ssd.load(run / "checkpoints" / "best.pt", backbone=PlainNet).predict(photo))
