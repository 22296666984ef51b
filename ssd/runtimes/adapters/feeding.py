"""From an image to the input of another tool's model."""

import cv2
import numpy as np
import PIL.Image

from ssd.config.adapter import Input
from ssd.core.detections import Image
from ssd.runtimes.sample import Sample
from ssd.runtimes.tensors import TensorSpec


def prepare(image: Image, frame: tuple[int, int], settings: Input, tensor: TensorSpec) -> Sample:
    """`image` is RGB. Boxes will refer to `frame` (width, height)."""
    height, width = _scaled_size(image.shape[0], image.shape[1], settings)
    pixels = _resized(image, height, width, settings.antialias)
    left = top = 0
    if settings.size and settings.resize != "stretch":
        below, right = settings.size[0] - height, settings.size[1] - width
        if settings.resize == "letterbox":
            top, left = below // 2, right // 2
        margins = top, below - top, left, right - left
        pixels = cv2.copyMakeBorder(pixels, *margins, cv2.BORDER_CONSTANT, value=(settings.fill,) * 3)
    to_source = np.array([frame[0] / width, frame[1] / height] * 2, np.float32)
    content = np.array([left, top, left + width, top + height], np.float32)
    return Sample(_normalised(pixels, settings, tensor), to_source, content)


def _scaled_size(height: int, width: int, settings: Input) -> tuple[int, int]:
    if settings.size and settings.resize == "stretch":
        return settings.size
    if settings.size:
        scale = min(settings.size[0] / height, settings.size[1] / width)
        return max(round(height * scale), 1), max(round(width * scale), 1)
    if not settings.shorter_side:
        return height, width
    shorter, longer = sorted((height, width))
    new_shorter, new_longer = settings.shorter_side, settings.shorter_side * longer // shorter
    if settings.longer_side and new_longer > settings.longer_side:
        new_shorter, new_longer = max(round(settings.longer_side * shorter / longer), 1), settings.longer_side
    return (new_shorter, new_longer) if height <= width else (new_longer, new_shorter)


def _resized(image: Image, height: int, width: int, antialias: bool) -> Image:
    if antialias:
        return np.asarray(PIL.Image.fromarray(image).resize((width, height), PIL.Image.Resampling.BILINEAR))
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)


def _normalised(image: Image, settings: Input, tensor: TensorSpec) -> np.ndarray:
    """In the tensor's layout and type. A file that takes integers scales them itself."""
    planes = cv2.split(image)[:: -1 if settings.channels == "bgr" else 1]
    if tensor.dtype.kind == "f":
        levels = np.arange(256) / settings.divisor
        tables = ((levels - mean) / std for mean, std in zip(settings.mean, settings.std, strict=True))
        planes = [cv2.LUT(plane, table.astype(np.float32)) for plane, table in zip(planes, tables, strict=True)]
    return np.stack(planes, axis=2 if tensor.layout.endswith("C") else 0, dtype=tensor.dtype)
