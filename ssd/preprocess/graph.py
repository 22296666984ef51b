"""A spec's preprocessing steps as a module, with the way back from its output to source pixels."""

from collections.abc import Sequence

import msgspec
import torch
from torch import Tensor, nn

from ssd.core.spec import ModelSpec
from ssd.core.steps import Resize, Step
from ssd.errors import SsdError
from ssd.preprocess.steps import FUNCTIONS, Move, constant

_PROBE_SIZES = ((301, 457), (613, 347))  # unlike in size and shape


class Preprocess(nn.Module):
    """uint8 N x H x W x 3 to the network's float32 N x 3 x h x w, channels-last in memory."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.steps = [_with_size(step, spec.input_size) for step in spec.preprocess]
        if (size := output_size(self.steps)) != spec.input_size:
            raise SsdError(f"preprocessing ends at size {size}, but the network takes {spec.input_size}")

    def forward(self, image: Tensor) -> Tensor:
        return _run(self.steps, image)[0]

    def with_mapping(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """The network's input, and the `mapping` that `to_source` needs."""
        pixels, moves = _run(self.steps, image)
        scale, shift = constant((1, 1), image), constant((0, 0), image)
        for move in moves:
            shift = shift + scale * constant(move.offset, image)
            scale = scale * constant(move.old, image) / constant(move.new, image)
        limit = constant((image.shape[2], image.shape[1]), image)
        return pixels, torch.stack([scale, shift, limit]).repeat(1, 2)


def to_source(boxes: Tensor, mapping: Tensor, clip: bool) -> Tensor:
    """Corners in the network's input to corners in the source image."""
    boxes = boxes * mapping[0] + mapping[1]
    return boxes.clamp(min=0).minimum(mapping[2]) if clip else boxes


def _with_size(step: Step, input_size: tuple[int, int]) -> Step:
    """A resize that names no size goes to the network's."""
    if isinstance(step, Resize) and not (step.size or step.max_size):
        return msgspec.structs.replace(step, size=input_size)
    return step


def output_size(steps: Sequence[Step]) -> tuple[int, int]:
    """(height, width) after `steps`, which must not depend on the image."""
    try:
        first, second = (_run(steps, torch.zeros(1, *size, 3, dtype=torch.uint8))[0] for size in _PROBE_SIZES)
    except (RuntimeError, ValueError) as error:
        raise SsdError(f"the preprocessing steps do not fit together: {error}") from error
    if first.shape != second.shape:
        raise SsdError("preprocessing must end at a fixed size: add a Resize to a pair, or a CenterCrop")
    return first.shape[2], first.shape[3]


def _run(steps: Sequence[Step], image: Tensor) -> tuple[Tensor, list[Move]]:
    pixels, moves = image.permute(0, 3, 1, 2), []
    for step in steps:
        result = FUNCTIONS[type(step)](pixels, step)
        if isinstance(result, tuple):
            pixels, move = result
            moves.append(move)
        else:
            pixels = result
    return (pixels if pixels.shape[1] == 3 else pixels.expand(-1, 3, -1, -1)).float(), moves
