"""The `(image, target)` calling convention. No transform changes the target that it is given."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from ssd.data.transforms.plan import Plan
from ssd.data.transforms.render import get_image_size, render, render_masks

Target = dict[str, Any] | None  # `boxes` G x 4 corners in pixels, `masks` G x H x W, `labels` G, and more
Pair = tuple[Any, Target]

_PER_OBJECT = ("labels", "masks", "area", "iscrowd", "difficult")


class PlannedTransform:
    """A transform that only edits a `Plan`. Random ones draw from torch's generator when called."""

    max_zoom = 1.0  # the most by which it enlarges a part of the image, relative to the canvas

    def plan(self, plan: Plan, rng: np.random.Generator) -> None:
        raise NotImplementedError

    def __call__(self, image: Any, target: Target = None) -> Pair:
        return _apply([self], image, target)


class Compose:
    """Runs paired transforms in order. Neighbouring planned ones share a single resampling."""

    def __init__(self, transforms: Sequence[Callable[[Any, Target], Pair]]) -> None:
        self.transforms = list(transforms)

    def __call__(self, image: Any, target: Target = None) -> Pair:
        pending: list[PlannedTransform] = []
        for transform in self.transforms:
            if isinstance(transform, PlannedTransform):
                pending.append(transform)
            else:
                image, target = transform(*_apply(pending, image, target))
                pending = []
        return _apply(pending, image, target)


class ToTensor:
    """A PIL image or an integer tensor to float32 C x H x W in 0..1."""

    def __call__(self, image: Any, target: Target = None) -> Pair:
        tensor = v2.functional.to_image(image).as_subclass(torch.Tensor)
        return v2.functional.to_dtype(tensor, torch.float32, scale=True), target


class Normalize:
    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        self.mean, self.std = list(mean), list(std)

    def __call__(self, image: Any, target: Target = None) -> Pair:
        return v2.functional.normalize(image, self.mean, self.std), target


class Torchvision:
    """Any of torchvision's v2 transforms as a paired one. Boxes that it leaves empty are dropped."""

    def __init__(self, transform: v2.Transform) -> None:
        self.transform = transform

    def __call__(self, image: Any, target: Target = None) -> Pair:
        if target is None or "boxes" not in target:
            return self.transform(image), target
        size = v2.functional.get_size(image)
        wrapped = {
            **target,
            "boxes": tv_tensors.BoundingBoxes(target["boxes"], format="XYXY", canvas_size=size),
        }
        if "masks" in target:
            wrapped["masks"] = tv_tensors.Mask(target["masks"])
        image, moved = self.transform(image, wrapped)
        boxes = moved["boxes"].as_subclass(torch.Tensor)
        kept = (boxes[:, 2:] > boxes[:, :2]).all(dim=1)
        return image, _select(moved, kept) | {"boxes": boxes[kept]}


def _apply(transforms: Sequence[PlannedTransform], image: Any, target: Target) -> Pair:
    if not transforms:
        return image, target
    given = (target or {}).get("boxes")
    boxes = torch.as_tensor([] if given is None else given).reshape(-1, 4)
    width, height = get_image_size(image)
    plan = Plan.start((width, height), boxes.double().numpy(force=True))
    rng = np.random.default_rng(int(torch.randint(2**62, ())))
    for transform in transforms:
        transform.plan(plan, rng)
    if target is not None:
        target = _select(target, torch.from_numpy(plan.kept)) if len(plan.kept) < len(boxes) else dict(target)
        if given is not None:
            moved = torch.from_numpy(plan.boxes)
            whole = boxes.is_floating_point() or bool((moved == moved.round()).all())
            target["boxes"] = moved.to(boxes.device, boxes.dtype if whole else torch.float32)
        if target.get("masks") is not None:
            target["masks"] = render_masks(target["masks"], plan)
    return render(image, plan), target


def _select(target: dict[str, Any], rows: torch.Tensor) -> dict[str, Any]:
    return {key: torch.as_tensor(value)[rows] if key in _PER_OBJECT else value for key, value in target.items()}
