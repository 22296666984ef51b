"""Resizing before the model, without torch, so that a runtime can batch mixed sizes into a static graph."""

import cv2
import numpy as np
import PIL.Image

from ssd.core.spec import ModelSpec
from ssd.core.structures import Image

# OpenCV's bicubic resize is missing because it does not clip between its passes, as torchvision does.
_ANTIALIASED = {"bilinear": PIL.Image.Resampling.BILINEAR, "bicubic": PIL.Image.Resampling.BICUBIC}
_PER_PIXEL = ("to_float", "normalize", "grayscale")


def only_stretches(spec: ModelSpec) -> bool:
    """Whether the geometry is one stretch to `input_size` that `stretch` can do."""
    first, *rest = spec.preprocess or [{}]
    size = first.get("size")
    to_input = not first.get("max_size") and (not size or (isinstance(size, list | tuple) and len(size) == 2))
    filters = list(_ANTIALIASED) if first.get("antialias") and not first.get("in_float") else ["bilinear"]
    stretches = first.get("op") == "resize" and to_input and first.get("interpolation") in filters
    return stretches and all(step.get("op") in _PER_PIXEL for step in rest)


def stretch(image: Image, spec: ModelSpec) -> Image:
    """`image` at `spec.input_size`, for a spec that `only_stretches`."""
    if image.shape[:2] == spec.input_size:
        return image
    step, size = spec.preprocess[0], spec.input_size[::-1]
    if step["antialias"]:
        return np.array(PIL.Image.fromarray(image).resize(size, _ANTIALIASED[step["interpolation"]]))
    return cv2.resize(image, size, interpolation=cv2.INTER_LINEAR)
