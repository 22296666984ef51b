"""Paired `(image, target)` transforms for PIL images and tensors."""

from ssd.data.transforms.geometric import (
    RandomHorizontalFlip,
    RandomIoUCrop,
    RandomZoom,
    RandomZoomOut,
    Resize,
    SafeHorizontalFlip,
)
from ssd.data.transforms.paired import Compose, Normalize, Torchvision, ToTensor
from ssd.data.transforms.photometric import ColorJitter, RandomPhotometricDistort
from ssd.data.transforms.render import get_image_size

__all__ = [
    "ColorJitter",
    "Compose",
    "Normalize",
    "RandomHorizontalFlip",
    "RandomIoUCrop",
    "RandomPhotometricDistort",
    "RandomZoom",
    "RandomZoomOut",
    "Resize",
    "SafeHorizontalFlip",
    "ToTensor",
    "Torchvision",
    "get_image_size",
]
