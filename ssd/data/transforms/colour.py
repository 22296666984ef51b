"""torchvision's colour adjustments, on OpenCV where the image allows: its hue is ten times as fast."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from torchvision.transforms.v2 import functional

from ssd.data.transforms.plan import Adjustment

GREY = np.array([0.2989, 0.587, 0.114])


def suits_opencv(image: Any) -> bool:
    """Whether it is one uint8 colour image, 3 x H x W, in host memory."""
    return isinstance(image, torch.Tensor) and image.is_cpu and image.dtype == torch.uint8 and image.shape[:-2] == (3,)


def adjust_colour(image: Any, adjustments: Sequence[Adjustment]) -> Any:
    if not adjustments:
        return image
    if not suits_opencv(image):
        for name, value in adjustments:
            image = getattr(functional, "permute_channels" if name == "channels" else f"adjust_{name}")(image, value)
        return image
    pixels = np.ascontiguousarray(image.permute(1, 2, 0).numpy())
    for name, value in adjustments:
        if name == "hue":
            pixels = _turn_hue(pixels, value)
        else:
            matrix, mean_share = _linear_form(name, value)
            offset = mean_share * (GREY @ cv2.mean(pixels)[:3]) if mean_share else 0
            pixels = cv2.transform(pixels, np.column_stack([matrix, np.full(3, offset)]))
    return torch.from_numpy(pixels).permute(2, 0, 1)


def _linear_form(name: str, value: Any) -> tuple[np.ndarray, float]:
    """Any adjustment but hue, as `matrix @ pixel + share * the image's mean grey`."""
    identity = np.eye(3)
    if name == "channels":
        return identity[value], 0.0
    if name == "saturation":
        return value * identity + (1 - value) * GREY, 0.0
    return value * identity, 1 - value if name == "contrast" else 0.0


def _turn_hue(pixels: np.ndarray, turns: float) -> np.ndarray:
    hue, saturation, value = cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV))
    turned = ((np.arange(256) + round(turns * 180)) % 180).astype(np.uint8)  # OpenCV's hue runs to 180
    return cv2.cvtColor(cv2.merge([cv2.LUT(hue, turned), saturation, value]), cv2.COLOR_HSV2RGB)
