"""A spec's preprocessing steps as a module."""

import torch
from torch import Tensor, nn
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2.functional import resize

from ssd.spec import ModelSpec


class Preprocess(nn.Module):
    """uint8 N x H x W x 3 to the network's float32 N x 3 x h x w, channels-last in memory."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec

    def forward(self, image: Tensor) -> Tensor:
        pixels = image.permute(0, 3, 1, 2)
        for step in self.spec.preprocess:
            if step["op"] == "resize":
                mode = InterpolationMode(step["interpolation"])
                pixels = resize(pixels, list(self.spec.input_size), mode, antialias=step["antialias"])
            elif step["op"] == "to_float":
                pixels = pixels.float() / 255
            else:
                mean, std = (pixels.new_tensor(step[key]).view(-1, 1, 1) for key in ("mean", "std"))
                pixels = (pixels - mean) / std
        return pixels

    def to_source(self, boxes: Tensor, image: Tensor) -> Tensor:
        """Boxes in the network's input pixels to those of `image`."""
        height, width = self.spec.input_size
        return boxes * torch.tensor(
            [image.shape[2] / width, image.shape[1] / height] * 2, device=boxes.device
        )
