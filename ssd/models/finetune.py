"""Starting a detector from the weights of another, whose classes or input size may differ."""

import re
from dataclasses import dataclass

import torch
from torch import Tensor

from ssd.errors import SsdError
from ssd.models.detector import Detector
from ssd.models.heads import MultiboxHead

# Tensors whose first dimension is shape * fields + field, where the last fields are the classes.
_CLASS_TENSOR = re.compile(
    r"head\.(logits|predictors\.\d+|classification_head\.(cls_logits|module_list\.\d+\.1))\.(weight|bias)"
)
_NAMES_SHOWN = 8


@dataclass(frozen=True)
class CarriedOver:
    loaded: int  # tensors
    left: tuple[str, ...]  # tensors of the target that nothing fitted
    kept_classes: tuple[str, ...]
    new_classes: tuple[str, ...]

    def __str__(self) -> str:
        clauses = [f"loaded {self.loaded} of {self.loaded + len(self.left)} tensors"]
        for label, names in (
            ("class rows kept by name", self.kept_classes),
            ("new classes", self.new_classes),
            ("tensors that start afresh", self.left),
        ):
            if names:
                more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
                clauses.append(f"{label}: {', '.join(names[:_NAMES_SHOWN])}{more}")
        return "; ".join(clauses)


@torch.no_grad()
def carry_over(source: Detector, target: Detector) -> CarriedOver:
    """Copy into `target` all that fits. Box and background rows stay, and class rows follow their names."""
    given, wanted = source.state_dict(), target.state_dict()
    if _finest_stride(source) != _finest_stride(target):  # layers of the same name would be on other levels
        given = {key: tensor for key, tensor in given.items() if key.startswith("backbone.")}
    old_fields, new_fields = _fields(source), _fields(target)
    lead = new_fields - len(target.spec.classes)
    old_rows = {name: row for row, name in enumerate(source.spec.classes, lead)}
    kept = {row: name for row, name in enumerate(target.spec.classes, lead) if name in old_rows}
    rows_from, rows_to = [*range(lead), *map(old_rows.get, kept.values())], [*range(lead), *kept]

    def load(key: str, old: Tensor, new: Tensor) -> bool:
        if not _CLASS_TENSOR.fullmatch(key):
            if old.shape != new.shape:
                return False
            new.copy_(old)
            return True
        old, new = old.unflatten(0, (-1, old_fields)), new.unflatten(0, (-1, new_fields))
        if old[:, 0].shape != new[:, 0].shape:
            return False
        new[:, rows_to] = old[:, rows_from].to(new)
        return True

    loaded = [key for key, tensor in wanted.items() if key in given and load(key, given[key], tensor)]
    if not loaded:
        raise SsdError(f"no weight of this {source.spec.architecture} fits {target.spec.architecture}")
    names = tuple(kept.values()) if any(map(_CLASS_TENSOR.fullmatch, loaded)) else ()
    return CarriedOver(
        loaded=len(loaded),
        left=tuple(key for key in wanted if key not in loaded),
        kept_classes=names,
        new_classes=tuple(name for name in target.spec.classes if name not in names),
    )


def _finest_stride(detector: Detector) -> int | None:
    """Where the levels can be chosen."""
    return min(detector.spec.options.get("strides", ()), default=None)


def _fields(detector: Detector) -> int:
    """Output channels for each default box in a class tensor: any deltas, any background, then the classes."""
    return 4 * isinstance(detector.head, MultiboxHead) + detector.background + len(detector.spec.classes)
