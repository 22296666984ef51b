"""Augmentation on the training device. Workers read files and draw plans; the device decodes and renders."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torchvision.io import ImageReadMode, decode_jpeg

from ssd.data.augmentation import Augmentation, Sample
from ssd.data.images import load_image, read_image
from ssd.data.loader import Batches
from ssd.data.samples import Samples
from ssd.data.transforms.colour import GREY, linear_form
from ssd.data.transforms.plan import Plan
from ssd.data.transforms.render import resample
from ssd.errors import SsdError
from ssd.structures import Split

_ORIENTATION = 0x0112  # the EXIF tag
_END_OF_JPEG = b"\xff\xd9"


class Unrendered(NamedTuple):
    source: np.ndarray  # a JPEG file's bytes, or H x W x 3 pixels
    plan: Plan
    path: Path


class DeviceSamples(Samples):
    """The same samples as on the host, with an `Unrendered` in place of each image."""

    def __init__(self, split: Split, augmentation: Augmentation) -> None:
        if augmentation.extras:
            raise SsdError("train.device_augment=true takes only the transforms of ssd.data.transforms")
        super().__init__(split, augmentation)

    def draw(self, index: int, seed: Sequence[int]) -> Sample:
        plan = self.plan(index, np.random.default_rng(seed))
        source = self._plain_jpeg(index, plan)
        if source is None:
            source = load_image(self.split, index, plan.needed_size())
        unrendered: Any = Unrendered(source, plan, self.split.path(index))
        return unrendered, plan.boxes, self.split.labels[self.split.rows(index)][plan.kept]

    def _plain_jpeg(self, index: int, plan: Plan) -> np.ndarray | None:
        """Only a whole, upright RGB JPEG goes to the device's decoder. Ours has the rules for all else."""
        try:
            content = self.split.path(index).read_bytes()
            header = PIL.Image.open(io.BytesIO(content), formats=["JPEG"])
        except (OSError, PIL.Image.DecompressionBombError):
            return None
        plain = (header.mode, header.size, header.getexif().get(_ORIENTATION, 1)) == (
            "RGB",
            plan.image_size,
            1,
        )
        return np.frombuffer(content, np.uint8).copy() if plain and content.endswith(_END_OF_JPEG) else None


class DeviceBatches(Batches):
    def stack(self, images: tuple[Any, ...]) -> list[Unrendered]:
        return list(images)


def render_batch(items: Sequence[Unrendered], device: torch.device) -> Tensor:
    """uint8 N x H x W x 3. Sources differ in size, so each is resampled by itself; the rest is batched."""
    plans = [item.plan for item in items]
    width, height = plans[0].size
    canvas = torch.zeros((len(items), 3, height, width), device=device)
    visible = torch.zeros((len(items), 1, height, width), dtype=torch.bool, device=device)
    for row, (image, plan) in enumerate(zip(_decode(items, device), plans, strict=True)):
        _, (x1, y1, x2, y2) = plan.rectangles(plan.image_size)
        canvas[row, :, y1:y2, x1:x2] = resample(image, plan)
        visible[row, :, y1:y2, x1:x2] = True
    pixels, visible = canvas.flatten(2), visible.flatten(2)
    for slot in range(max(len(plan.colour) for plan in plans)):
        pixels = _adjust(
            pixels,
            visible,
            [plan.colour[slot] if slot < len(plan.colour) else ("brightness", 1.0) for plan in plans],
        )
    pixels = pixels.where(visible, _upload([plan.fill for plan in plans], device)[..., None])
    return pixels.round_().to(torch.uint8).mT.contiguous().view(-1, height, width, 3)


def _decode(items: Sequence[Unrendered], device: torch.device) -> list[Tensor]:
    sources = [torch.from_numpy(item.source) for item in items]
    files = [source for source in sources if source.ndim == 1]
    try:
        decoded = iter(decode_jpeg(files, ImageReadMode.RGB, device) if files else [])
    except RuntimeError:  # damage inside one of them, which our own decoder passes over or names
        decoded = (
            torch.from_numpy(read_image(item.path)).to(device).permute(2, 0, 1)
            for item in items
            if item.source.ndim == 1
        )
    return [
        next(decoded) if source.ndim == 1 else source.to(device, non_blocking=True).permute(2, 0, 1)
        for source in sources
    ]


def _adjust(pixels: Tensor, visible: Tensor, adjustments: Sequence[tuple[str, Any]]) -> Tensor:
    """One adjustment for each of the N x 3 x P images."""
    forms = [linear_form(*(("brightness", 1.0) if name == "hue" else (name, value))) for name, value in adjustments]
    matrices = _upload([matrix for matrix, _ in forms], pixels.device)
    mean_weights = _upload([share * GREY for _, share in forms], pixels.device)
    offsets = ((pixels * visible).sum(dim=2) * mean_weights).sum(dim=1, keepdim=True) / visible.sum(dim=2)
    pixels = torch.baddbmm(offsets[..., None], matrices, pixels).clamp_(0, 255)
    if turned := [(row, value) for row, (name, value) in enumerate(adjustments) if name == "hue"]:
        rows, turns = _upload(turned, pixels.device).T
        pixels[rows.long()] = _turn_hue(pixels[rows.long()], turns[:, None, None])
    return pixels


def _turn_hue(pixels: Tensor, turns: Tensor) -> Tensor:
    """torchvision's `adjust_hue` takes one amount for a whole batch; this takes one per image."""
    high, strongest = pixels.max(dim=1, keepdim=True)
    chroma = high - pixels.amin(dim=1, keepdim=True)
    lead = (pixels.roll(-1, 1) - pixels.roll(1, 1)).gather(1, strongest)  # G-B if red is strongest, and so on round
    sixths = 2 * strongest + lead / chroma.clamp(min=1e-6) + 6 * turns
    phase = (sixths + torch.arange(5, 0, -2, device=pixels.device)[:, None]) % 6
    return high - chroma * torch.minimum(phase, 4 - phase).clamp_(0, 1)


def _upload(values: Sequence[Any], device: torch.device) -> Tensor:
    return torch.from_numpy(np.array(values, dtype=np.float32)).to(device, non_blocking=True)
