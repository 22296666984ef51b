"""Resizing before the model, without torch, so that a runtime can batch mixed sizes into a static graph."""

import cv2
import numpy as np
import PIL.Image

from ssd.spec import ModelSpec
from ssd.structures import Image

# Each of these equals torchvision's resize of a uint8 tensor to within a grey level.
_PLAIN = {"bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}
_ANTIALIASED = {"bilinear": PIL.Image.Resampling.BILINEAR, "bicubic": PIL.Image.Resampling.BICUBIC}
_PER_PIXEL = ("to_float", "normalize", "grayscale")


def only_stretches(spec: ModelSpec) -> bool:
    """Whether the geometry is one stretch to `input_size`, which leaves an image of that size unchanged."""
    first, *rest = spec.preprocess
    stretches = first["op"] == "resize" and first.get("size") is None and first["interpolation"] in _PLAIN
    return stretches and all(step["op"] in _PER_PIXEL for step in rest)


def stretch(image: Image, spec: ModelSpec) -> Image:
    """`image` at `spec.input_size`, for a spec that `only_stretches`."""
    if image.shape[:2] == spec.input_size:
        return image
    step, size = spec.preprocess[0], spec.input_size[::-1]
    if step["antialias"]:
        return np.array(PIL.Image.fromarray(image).resize(size, _ANTIALIASED[step["interpolation"]]))
    return cv2.resize(image, size, interpolation=_PLAIN[step["interpolation"]])
