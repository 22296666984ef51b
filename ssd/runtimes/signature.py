"""What a model takes and returns, read from its file."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from ssd.config.adapter import Adapter, AdapterSettings
from ssd.core.spec import ModelSpec, Record
from ssd.errors import SsdError
from ssd.runtimes.adapters.reading import Reader
from ssd.runtimes.tensors import ElementType, TensorSpec
from ssd.system.files import plain

SPEC_KEY, IO_KEY = "ssd_spec", "ssd_io"
OUTPUT_LAYOUTS = {"boxes": "NDC", "scores": "ND", "labels": "ND", "counts": "N"}
RAW_OUTPUT_LAYOUTS = {"logits": "NAC", "deltas": "NAC"}

MODEL_API_OUTPUT = "bboxes"  # an extra output, for OpenVINO's Model API alone

Port = tuple[ElementType, tuple[int | None, ...]]


class IoOptions(Record, frozen=True):
    """The export options that change how a file is fed and read."""

    bgr: bool = False
    layout: Literal["NHWC", "NCHW"] = "NHWC"
    raw: bool = False  # logits and deltas, with no decoding or NMS
    int8: bool = False


@dataclass(frozen=True)
class ModelFile:
    """An ONNX or OpenVINO file, as its back end sees it."""

    path: Path
    metadata: Mapping[str, str]
    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    quantised: bool


@dataclass(frozen=True)
class Foreign:
    """What it takes to run another tool's file."""

    adapter: Adapter  # with the size and the classes filled in
    reader: Reader | None  # None for a bare network
    other_inputs: tuple[TensorSpec, ...]  # such as DETR's pixel mask; they are filled with ones
    named: bool  # whether the classes have names, or only numbers
    description: str  # the file's own

    @property
    def settings(self) -> AdapterSettings:
        """With these, the file opens again as it is now, with nothing left to choose."""
        settings: AdapterSettings = plain(self.adapter)
        return settings


@dataclass(frozen=True)
class Signature:
    spec: ModelSpec
    io: IoOptions
    input: TensorSpec
    outputs: tuple[TensorSpec, ...]
    foreign: Foreign | None = None


def make_signature(spec: ModelSpec, io: IoOptions, inputs: Iterable[Port], outputs: Iterable[Port]) -> Signature:
    """Raises ValueError unless there are as many inputs and outputs as `io` implies."""
    (image,) = inputs
    layouts = RAW_OUTPUT_LAYOUTS if io.raw else OUTPUT_LAYOUTS
    named = zip(layouts.items(), outputs, strict=True)
    described = tuple(TensorSpec(name, *port, layout) for (name, layout), port in named)
    return Signature(spec, io, TensorSpec("image", *image, io.layout), described)


def read_signature(
    path: Path, metadata: Mapping[str, str], inputs: Iterable[Port], outputs: Iterable[Port]
) -> Signature:
    if not metadata.get(SPEC_KEY):
        raise SsdError(f"{path} holds no classes or settings, so `ssd export` did not write it")
    spec = ModelSpec.from_json(metadata[SPEC_KEY], path)
    try:
        io = msgspec.json.decode(metadata.get(IO_KEY) or "{}", type=IoOptions)
        return make_signature(spec, io, inputs, outputs)
    except (msgspec.DecodeError, ValueError) as error:
        raise SsdError(f"the inputs and outputs of {path} do not fit its settings: {error}") from error
