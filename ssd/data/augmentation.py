"""The `augment` list of a config, as an object."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from math import prod
from typing import Any

import msgspec
import numpy as np
import torch
from torchvision.transforms import v2

from ssd.data import transforms
from ssd.data.transforms.paired import PlannedTransform
from ssd.data.transforms.plan import Plan, Size
from ssd.data.transforms.render import render
from ssd.errors import SsdError
from ssd.preprocess.host import only_stretches
from ssd.spec import ModelSpec
from ssd.structures import Image

Sample = tuple[Image, np.ndarray, np.ndarray]  # at the input size; G x 4 corners; G labels


class Augmentation:
    """Our planned steps, then the stretch to the input size, then any steps of torchvision's."""

    def __init__(self, steps: Sequence[Mapping[str, Any]], spec: ModelSpec) -> None:
        if not only_stretches(spec):
            raise SsdError("training needs a model.preprocess whose only change of geometry is one resize")
        built = [_build(step) for step in steps]
        self.stretch = transforms.Resize(spec.input_size, spec.preprocess[0]["antialias"])
        self.planned = [step for step in built if isinstance(step, PlannedTransform)] + [self.stretch]
        self.extras = [step for step in built if isinstance(step, transforms.Torchvision)]

    def largest_needed_size(self) -> Size:
        """An image of this size has enough detail for the closest crop."""
        zoom = prod(max(step.max_zoom, 1) for step in self.planned)
        return round(self.stretch.size[1] * zoom), round(self.stretch.size[0] * zoom)

    def plan(self, size: Size, boxes: np.ndarray, rng: np.random.Generator) -> Plan:
        plan = Plan.start(size, boxes)
        for step in self.planned:
            step.plan(plan, rng)
        # A sliver that a crop leaves can have no size at all in float32.
        plan.keep((plan.boxes[:, 2:] - plan.boxes[:, :2] > 0.01).all(axis=1))
        return plan

    def render(self, image: Image, plan: Plan, labels: np.ndarray, rng: np.random.Generator) -> Sample:
        pixels = render(torch.from_numpy(image).permute(2, 0, 1), plan)
        boxes, labels = plan.boxes, labels[plan.kept]
        if self.extras:
            target: Any = {"boxes": torch.from_numpy(boxes).float(), "labels": torch.from_numpy(labels)}
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(int(rng.integers(2**62)))
                pixels, target = transforms.Compose([*self.extras, self.stretch])(pixels, target)
            boxes, labels = target["boxes"].numpy(), target["labels"].numpy()
            if pixels.dtype != torch.uint8:
                raise SsdError("augment must leave images as uint8; model.preprocess scales and normalises")
        return pixels.expand(3, -1, -1).permute(1, 2, 0).numpy(), boxes, labels


def _build(step: Mapping[str, Any]) -> PlannedTransform | transforms.Torchvision:
    arguments = dict(step)
    name = str(arguments.pop("name", None))
    ours: Any = getattr(transforms, name, None)
    theirs = getattr(v2, name, None)
    try:
        if isinstance(ours, type) and issubclass(ours, PlannedTransform):
            if unknown := arguments.keys() - {field.name for field in fields(ours)}:  # type: ignore[arg-type]
                raise TypeError(f"unknown argument {min(unknown)}")
            return msgspec.convert(arguments, ours)
        if isinstance(theirs, type) and issubclass(theirs, v2.Transform):
            return transforms.Torchvision(theirs(**arguments))
    except (TypeError, ValueError, msgspec.ValidationError) as error:
        raise SsdError(f"augment: {name}: {error}") from error
    raise SsdError(f"augment: no transform named {name} in ssd.data.transforms or torchvision.transforms.v2")
