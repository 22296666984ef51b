"""The inference model with an export's options, and its capture by `torch.export`, which every target uses."""

import copy
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import msgspec
import numpy as np
import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.nn.utils import parametrize

from ssd.config.export import FileOptions
from ssd.core.spec import ModelSpec
from ssd.models.detector import Detector
from ssd.models.inference import InferenceModel
from ssd.models.postprocess import Suppress
from ssd.runtimes.signature import IO_KEY, OUTPUT_LAYOUTS, RAW_OUTPUT_LAYOUTS, SPEC_KEY, IoOptions

# Tensors inside a saved graph that verification reads: the network's input and its outputs.
STAGES = ("pixels", *RAW_OUTPUT_LAYOUTS)
_EXAMPLE_SHAPE = (2, 211, 307)  # N, H, W: torch would take a 1 for a constant


class Deployed(InferenceModel):
    """A CPU copy of `detector` behind the input and outputs that `options` ask for."""

    def __init__(self, detector: Detector, options: FileOptions, suppress: Suppress) -> None:
        super().__init__(copy.deepcopy(detector).cpu().float().to(memory_format=torch.contiguous_format))
        self.options = options
        self.postprocess.suppress = suppress
        self.eval().requires_grad_(False)

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        pixels, mapping = self.prepare(image)
        logits, deltas = self.detector(pixels)
        return self.finish(logits, deltas, mapping)

    def prepare(self, image: Tensor) -> tuple[Tensor, Tensor]:
        if self.options.layout == "NCHW":
            image = image.permute(0, 2, 3, 1)
        if self.options.bgr:
            image = torch.cat(image.split(1, dim=3)[::-1], dim=3)
        return self.preprocess.with_mapping(image)

    def finish(self, logits: Tensor, deltas: Tensor, mapping: Tensor) -> tuple[Tensor, ...]:
        return (logits, deltas) if self.options.raw else self.postprocess(logits, deltas, mapping)

    def store_weights_in_half(self) -> None:
        for layer in list(self.detector.modules()):
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.weight = nn.Parameter(layer.weight.half(), requires_grad=False)
                parametrize.register_parametrization(layer, "weight", _ToFloat(), unsafe=True)


class _ToFloat(nn.Module):
    def forward(self, weight: Tensor) -> Tensor:
        return weight.float()


def capture(module: nn.Module, options: FileOptions, *per_image: Tensor) -> ExportedProgram:
    """Trace `module(image, *others)`, where `per_image` shows one image's part of each other input."""
    shape = options.shape or _EXAMPLE_SHAPE
    image = torch.from_numpy(as_input(np.zeros((*shape, 3), np.uint8), options))
    others = [each.expand(shape[0], *each.shape).clone() for each in per_image]
    free = [{options.layout.index(axis): Dim.DYNAMIC for axis in "NHW"}, *({0: Dim.DYNAMIC} for _ in others)]
    with silenced():
        return torch.export.export(module, (image, *others), dynamic_shapes=None if options.shape else free)


def as_input(images: np.ndarray, options: FileOptions) -> np.ndarray:
    """RGB N x H x W x 3 as a file with these options takes it."""
    images = images[..., ::-1] if options.bgr else images
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2) if options.layout == "NCHW" else images)


def output_names(options: FileOptions) -> list[str]:
    return list(RAW_OUTPUT_LAYOUTS if options.raw else OUTPUT_LAYOUTS)


def metadata(spec: ModelSpec, options: FileOptions, int8: bool = False) -> dict[str, str]:
    flags = IoOptions(bgr=options.bgr, layout=options.layout, raw=options.raw, int8=int8)
    return {SPEC_KEY: spec.to_json(), IO_KEY: msgspec.json.encode(flags).decode()}


@contextmanager
def silenced() -> Iterator[None]:
    """The converters report their progress as warnings, through many loggers, and on stdout."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(before)
