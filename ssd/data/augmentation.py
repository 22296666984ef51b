"""The `augment` list of a config, as an object."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from math import prod
from typing import Any

import msgspec
import numpy as np
import torch
from torchvision.transforms import v2

from ssd.core.code import Code
from ssd.core.detections import Image
from ssd.core.spec import ModelSpec
from ssd.data import transforms
from ssd.data.mosaic import Mosaic
from ssd.data.transforms.paired import PlannedTransform
from ssd.data.transforms.plan import Plan, Rectangle, Size
from ssd.errors import SsdError
from ssd.preprocess.host import only_stretches, stretch_of

Sample = tuple[Image, np.ndarray, np.ndarray]  # at the input size; G x 4 corners; G labels


class Augmentation:
    """Our planned steps, then any mosaic and the stretch to the input size, then torchvision's and the user's."""

    def __init__(self, steps: Sequence[Mapping[str, Any] | Code], spec: ModelSpec) -> None:
        if not only_stretches(spec):
            raise SsdError("training needs a model.preprocess whose only change of geometry is one resize")
        built = [_build(step) for step in steps]
        self.size: Size = spec.input_size[::-1]
        self.stretch = transforms.Resize(spec.input_size, stretch_of(spec).antialias)
        self.planned = [step for step in built if isinstance(step, PlannedTransform)]
        self.extras = [step for step in built if not isinstance(step, PlannedTransform | Mosaic)]
        self.spares_handed = any(isinstance(step, transforms.SafeHorizontalFlip) for step in built)
        self.mosaic = next((step for step in built if isinstance(step, Mosaic)), None)

    def largest_needed_size(self) -> Size:
        """An image of this size has enough detail for the closest crop."""
        zoom = prod(max(step.max_zoom, 1) for step in self.planned)
        return round(self.size[0] * zoom), round(self.size[1] * zoom)

    def tiles(self, share_done: float, rng: np.random.Generator) -> list[Rectangle]:
        """The parts of one sample, each of which shows an image."""
        tiles = self.mosaic.tiles(self.size, share_done, rng) if self.mosaic else []
        return tiles or [(0, 0, *self.size)]

    def plan(self, plan: Plan, rng: np.random.Generator, tile_size: Size) -> None:
        for step in self.planned:
            step.plan(plan, rng)
        if self.mosaic and tile_size != self.size:
            self.mosaic.crop(plan, np.divide(tile_size, self.size), rng)
        replace(self.stretch, size=tile_size[::-1]).plan(plan, rng)
        # A sliver that a crop leaves can have no size at all in float32.
        plan.keep((plan.boxes[:, 2:] - plan.boxes[:, :2] > 0.01).all(axis=1))

    def finish(self, sample: Sample, rng: np.random.Generator) -> Sample:
        """Apply torchvision's steps and the user's."""
        if not self.extras:
            return sample
        image, boxes, labels = sample
        target: Any = {"boxes": torch.from_numpy(boxes).float(), "labels": torch.from_numpy(labels)}
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(rng.integers(2**62)))
            steps = transforms.Compose([*self.extras, self.stretch])
            pixels, target = steps(torch.from_numpy(image).permute(2, 0, 1), target)
        if pixels.dtype != torch.uint8:
            raise SsdError("augment must leave images as uint8; model.preprocess scales and normalises")
        return pixels.expand(3, -1, -1).permute(1, 2, 0).numpy(), target["boxes"].numpy(), target["labels"].numpy()


def _build(step: Mapping[str, Any] | Code) -> Any:
    if isinstance(step, Code):
        own = step.instance()
        return transforms.Torchvision(own) if isinstance(own, v2.Transform) else own
    if not isinstance(step, Mapping):
        raise SsdError(f"augment: each step is {{name: NAME, ...}} or {{_target_: module.Class, ...}}, not {step!r}")
    arguments = dict(step)
    name = str(arguments.pop("name", None))
    ours: Any = Mosaic if name == "Mosaic" else getattr(transforms, name, None)
    theirs = getattr(v2, name, None)
    try:
        if isinstance(ours, type) and issubclass(ours, PlannedTransform | Mosaic):
            if unknown := arguments.keys() - {field.name for field in fields(ours)}:  # type: ignore[arg-type]
                raise TypeError(f"unknown argument {min(unknown)}")
            return msgspec.convert(arguments, ours)
        if isinstance(theirs, type) and issubclass(theirs, v2.Transform):
            return transforms.Torchvision(theirs(**arguments))
    except (TypeError, ValueError, msgspec.ValidationError) as error:
        raise SsdError(f"augment: {name}: {error}") from error
    raise SsdError(f"augment: no transform named {name} in ssd.data.transforms or torchvision.transforms.v2")
