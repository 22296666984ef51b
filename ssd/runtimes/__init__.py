"""Running a checkpoint or an export. Each back end is imported only when a file needs it."""

from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import msgspec

from ssd.config.runtime import Loading, NmsChanges, RuntimeSettings
from ssd.core.code import Code
from ssd.errors import SsdError
from ssd.runtimes import forks

if TYPE_CHECKING:
    from ssd.runtimes.base import Runtime

# Suffix -> each runtime that reads such a file, the usual one first, and the module with its `load(path, loading)`.
FILE_TYPES = {
    ".pt": {"torch": "ssd.runtimes.torch_runtime"},
    ".safetensors": {"torch": "ssd.runtimes.torch_runtime"},
    ".pt2": {"torch": "ssd.runtimes.torch_program"},
    ".xml": {"openvino": "ssd.runtimes.openvino_runtime"},
    ".onnx": {"onnxruntime": "ssd.runtimes.onnx_runtime", "openvino": "ssd.runtimes.openvino_runtime"},
}
CHECKPOINT_SUFFIXES = (".pt", ".safetensors")


def runtime_of(path: Path, wanted: str = "auto") -> str:
    """The name of the runtime that reads this file."""
    if not path.is_file():
        raise SsdError(f"no such file: {path}")
    if path.suffix not in FILE_TYPES:
        raise SsdError(f"{path} is not a checkpoint or an export: expected {', '.join(FILE_TYPES)}")
    able = list(FILE_TYPES[path.suffix])
    if wanted not in ("auto", *able):
        raise SsdError(f"{path} runs on {' or '.join(able)}, not {wanted}: `ssd export` writes a file for each runtime")
    return able[0] if wanted == "auto" else wanted


def import_back_end(path: Path, wanted: str = "auto") -> ModuleType:
    name = runtime_of(path, wanted)  # which refuses any other kind of file
    return import_module(FILE_TYPES[path.suffix][name])


def open_runtime(
    path: Path,
    runtime: str = "auto",
    device: str = "auto",
    precision: str = "fp32",
    *,
    throughput: bool = False,
    backbone: Any = None,
    adapter: Any = None,
    allow_bare: bool = False,
    **options: Any,
) -> "Runtime":
    """Load a model. `options` are the other fields of `RuntimeSettings`, and those of `NmsChanges`.

    What is left unset is chosen for the latency of one image, or with `throughput` for many images.
    `backbone` is the user's own, for a checkpoint that was trained with it. `adapter` is for another tool's file:
    a name, a YAML file or its settings. `allow_bare` accepts a network whose outputs cannot be read.
    """
    from ssd.runtimes.adapters.catalogue import as_settings

    chosen = {"runtime": runtime, "device": device, "precision": precision, **options}
    changes = {name: chosen.pop(name) for name in NmsChanges.__struct_fields__ if name in chosen}
    try:
        nms = msgspec.convert(changes, NmsChanges)
        settings = msgspec.convert(chosen, RuntimeSettings, dec_hook=lambda _, value: Path(value))
    except msgspec.ValidationError as error:
        raise SsdError(f"invalid runtime setting: {error}") from error
    native = runtime_of(path, runtime)
    if adapter and native == "torch":
        raise SsdError(f"an adapter is for an ONNX or OpenVINO file, and {path} is neither")
    forks.check(native)
    with _providing(backbone):
        loading = Loading(settings, throughput, nms, as_settings(adapter))
        opened: Runtime = import_back_end(path, native).load(path, loading)
    if opened.foreign and not opened.foreign.reader and not allow_bare:
        outputs = "; ".join(map(str, opened.outputs))
        raise SsdError(
            f"{path} holds no classes or settings, and no adapter reads its outputs ({outputs}): "
            "give adapter=NAME, or a YAML file of your own"
        )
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
