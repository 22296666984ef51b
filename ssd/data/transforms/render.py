"""Carrying out a plan on one image."""

from collections.abc import Callable
from typing import Any

import cv2
import torch
from torch import Tensor
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional

from ssd.data.transforms.colour import adjust_colour, suits_opencv
from ssd.data.transforms.plan import Plan


def get_image_size(image: Any) -> list[int]:
    """`[width, height]` of a PIL image or a `... x H x W` tensor."""
    return functional.get_size(image)[::-1]


def render(image: Any, plan: Plan) -> Any:
    """`image` is PIL or C x H x W, and may be a smaller copy of the one that the plan was made for."""
    patch = adjust_colour(resample(image, plan), plan.colour)
    full_scale = 255 if isinstance(patch, Tensor) and patch.is_floating_point() else 1
    return _place(patch, plan, lambda value: value if full_scale == 1 else value / full_scale)


def render_masks(masks: Tensor, plan: Plan) -> Tensor:
    """G x H x W."""
    if not len(masks):
        return masks.new_zeros((0, plan.size[1], plan.size[0]))
    return _place(resample(masks, plan, InterpolationMode.NEAREST_EXACT), plan, lambda _: 0)


def resample(image: Any, plan: Plan, mode: InterpolationMode = InterpolationMode.BILINEAR) -> Any:
    """The visible part of the image, at the size and the way round that it has on the canvas."""
    width, height = get_image_size(image)
    (left, top, right, bottom), (x1, y1, x2, y2) = plan.rectangles((width, height))
    antialias = plan.antialias or not isinstance(image, Tensor)  # Pillow always does
    if mode is InterpolationMode.BILINEAR and not antialias and suits_opencv(image):  # as the runtimes resize
        pixels = cv2.resize(image.permute(1, 2, 0).numpy()[top:bottom, left:right], (x2 - x1, y2 - y1))
        return torch.from_numpy(cv2.flip(pixels, 1) if plan.mirrored else pixels).permute(2, 0, 1)
    patch = functional.resized_crop(image, top, left, bottom - top, right - left, [y2 - y1, x2 - x1], mode, antialias)
    return functional.horizontal_flip(patch) if plan.mirrored else patch


def _place(patch: Any, plan: Plan, scale_fill: Callable[[int], float]) -> Any:
    width, height = plan.size
    if get_image_size(patch) == [width, height]:
        return patch
    _, (x1, y1, x2, y2) = plan.rectangles(plan.image_size)
    channels = functional.get_dimensions(patch)[0]
    fill = [scale_fill(value) for value in (plan.fill if channels == 3 else [plan.fill[0]] * channels)]
    if not isinstance(patch, Tensor):
        return functional.pad(patch, [x1, y1, width - x2, height - y2], fill)
    # Filled row by row and channels last, which is ten times as fast as torchvision's pad with a colour.
    canvas = patch.new_tensor(fill).repeat(width).repeat(height, 1).view(height, width, channels).permute(2, 0, 1)
    canvas[:, y1:y2, x1:x2] = patch
    return canvas
