"""Resizing before the model, without torch, so that a runtime can batch mixed sizes into a static graph."""

import cv2
import numpy as np
import PIL.Image

from ssd.core.detections import Image
from ssd.core.spec import ModelSpec
from ssd.core.steps import Grayscale, Normalize, Resize, ToFloat

# OpenCV's bicubic resize is missing because it does not clip between its passes, as torchvision does.
_ANTIALIASED = {"bilinear": PIL.Image.Resampling.BILINEAR, "bicubic": PIL.Image.Resampling.BICUBIC}
_PER_PIXEL = (ToFloat, Normalize, Grayscale)


def only_stretches(spec: ModelSpec) -> bool:
    """Whether the geometry is one stretch to `input_size` that `stretch` can do."""
    first, *rest = spec.preprocess or [None]
    if not isinstance(first, Resize) or first.max_size or len(first.sides) == 1:
        return False
    filters = list(_ANTIALIASED) if first.antialias and not first.in_float else ["bilinear"]
    return first.interpolation in filters and all(isinstance(step, _PER_PIXEL) for step in rest)


def stretch_of(spec: ModelSpec) -> Resize:
    """The resize of a spec that `only_stretches`."""
    assert isinstance(spec.preprocess[0], Resize)
    return spec.preprocess[0]


def stretch(image: Image, spec: ModelSpec) -> Image:
    """`image` at `spec.input_size`, for a spec that `only_stretches`."""
    if image.shape[:2] == spec.input_size:
        return image
    step, size = stretch_of(spec), spec.input_size[::-1]
    if step.antialias:
        return np.array(PIL.Image.fromarray(image).resize(size, _ANTIALIASED[step.interpolation]))
    return cv2.resize(image, size, interpolation=cv2.INTER_LINEAR)
