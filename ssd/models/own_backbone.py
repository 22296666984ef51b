"""A backbone that the user wrote. Checkpoints hold only its name, so whoever opens one must give the code again."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor, nn

from ssd.core.code import Code
from ssd.errors import SsdError
from ssd.models.detector import probe

PREFIX = "own:"  # before its name, in a spec's options

_PROBE_SIDE = 256
_provided: ContextVar[Code | None] = ContextVar("backbone", default=None)


@contextmanager
def providing(code: Code | None) -> Iterator[None]:
    """Detectors that are built in the block get this backbone, if their spec asks for the user's own."""
    token = _provided.set(code or _provided.get())
    try:
        yield
    finally:
        _provided.reset(token)


class OwnBackbone(nn.Module):
    """Of the user's module's NCHW feature maps, the last at each stride in `strides`."""

    def __init__(self, name: str, strides: range = range(1, _PROBE_SIDE + 1)) -> None:
        super().__init__()
        self.body = _new_module(name)
        maps = probe(self.body, (_PROBE_SIDE, _PROBE_SIDE))
        if not (isinstance(maps, list | tuple) and all(isinstance(each, Tensor) and each.ndim == 4 for each in maps)):
            raise SsdError(f"the backbone {name} must return a list of N x C x H x W feature maps, finest first")
        last_at_stride = {round(_PROBE_SIDE / each.shape[2]): index for index, each in enumerate(maps)}
        self.strides = [stride for stride in last_at_stride if stride in strides]
        if not self.strides:
            raise SsdError(
                f"{name} has maps at strides {list(last_at_stride)}, none from {strides[0]} to {strides[-1]}"
            )
        self._indices = [last_at_stride[stride] for stride in self.strides]
        self.channels = [maps[index].shape[1] for index in self._indices]

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.body(images)
        return [maps[index] for index in self._indices]


def _new_module(name: str) -> nn.Module:
    code = _provided.get()
    if code is None:
        raise SsdError(
            f"this model has your own backbone, {name.removeprefix(PREFIX)}, and a checkpoint imports nothing: "
            "give it again as backbone= to evaluate, export or ssd.load, or as model.backbone= to train. "
            "Exported files need no code"
        )
    given = code.factory()
    module = copy.deepcopy(given) if isinstance(given, nn.Module) else given()
    if not isinstance(module, nn.Module):
        raise SsdError(f"the backbone {code.name} must give a torch.nn.Module, not {type(module).__name__}")
    return module
