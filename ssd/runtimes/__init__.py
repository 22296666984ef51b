"""Running a checkpoint or an export. Each back end is imported only when a file needs it."""

from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import msgspec

from ssd.config.runtime import NmsChanges, RuntimeSettings
from ssd.core.code import Code
from ssd.errors import SsdError
from ssd.runtimes import forks

if TYPE_CHECKING:
    from ssd.runtimes.base import Runtime

# Suffix -> the runtime's name, and the module whose `load(path, settings, throughput, nms)` opens such a file.
FILE_TYPES = {
    ".pt": ("torch", "ssd.runtimes.torch_runtime"),
    ".safetensors": ("torch", "ssd.runtimes.torch_runtime"),
    ".pt2": ("torch", "ssd.runtimes.torch_program"),
    ".xml": ("openvino", "ssd.runtimes.openvino_runtime"),
    ".onnx": ("onnxruntime", "ssd.runtimes.onnx_runtime"),
}
CHECKPOINT_SUFFIXES = (".pt", ".safetensors")


def runtime_of(path: Path) -> str:
    """The name of the runtime that reads this file."""
    if not path.is_file():
        raise SsdError(f"no such file: {path}")
    if path.suffix not in FILE_TYPES:
        raise SsdError(f"{path} is not a checkpoint or an export: expected {', '.join(FILE_TYPES)}")
    return FILE_TYPES[path.suffix][0]


def import_back_end(path: Path) -> ModuleType:
    runtime_of(path)  # refuses any other kind of file
    return import_module(FILE_TYPES[path.suffix][1])


def open_runtime(
    path: Path,
    runtime: str = "auto",
    device: str = "auto",
    precision: str = "fp32",
    *,
    throughput: bool = False,
    backbone: Any = None,
    **options: Any,
) -> "Runtime":
    """Load a model. `options` are the other fields of `RuntimeSettings`, and those of `NmsChanges`.

    What is left unset is chosen for the latency of one image, or with `throughput` for many images.
    `backbone` is the user's own, for a checkpoint that was trained with it.
    """
    chosen = {"runtime": runtime, "device": device, "precision": precision, **options}
    changes = {name: chosen.pop(name) for name in NmsChanges.__struct_fields__ if name in chosen}
    try:
        nms = msgspec.convert(changes, NmsChanges)
        settings = msgspec.convert(chosen, RuntimeSettings, dec_hook=lambda _, value: Path(value))
    except msgspec.ValidationError as error:
        raise SsdError(f"invalid runtime setting: {error}") from error
    native = runtime_of(path)
    if runtime not in ("auto", native):
        raise SsdError(f"{path} runs on {native}, not {runtime}: `ssd export` writes a file for each runtime")
    forks.check(native)
    with _providing(backbone):
        opened: Runtime = import_back_end(path).load(path, settings, throughput, nms)
    opened.finish_nms(nms, path)
    if opened.waits_for_threads:
        forks.note_threads(native)
    if precision == "int8" and not opened.io.int8:
        raise SsdError(f"{path} is not quantised: `ssd export` writes model_int8.xml")
    return opened


def _providing(backbone: Any) -> AbstractContextManager[None]:
    if backbone is None:
        return nullcontext()
    from ssd.models.own_backbone import providing  # which imports torch

    return providing(backbone if isinstance(backbone, Code) else Code.of(backbone))
