"""What a result depends on besides its settings: hardware, versions, and the exact weights and annotations."""

import contextlib
import hashlib
import platform
import re
from importlib import metadata
from pathlib import Path

import msgspec
import psutil

import ssd
from ssd.benchmark.results import Data
from ssd.core.spec import ModelSpec
from ssd.core.structures import Split
from ssd.data.identity import fingerprint
from ssd.runtimes.signature import Foreign
from ssd.system.files import sha256
from ssd.system.machine import usable_cores

_PACKAGES = ("numpy", "torch", "torchvision", "openvino", "nncf", "onnxruntime", "onnxruntime-gpu", "mlcommons-loadgen")
_NOT_STRUCTURE = ("anchor_shapes", "frozen_stride")  # they change the weights alone


def machine() -> dict[str, str | int | float]:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text(encoding="utf-8")) if info.exists() else None
    return {
        "cpu": named[1] if named else platform.processor() or platform.machine(),
        "cores": usable_cores(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
        "system": platform.platform(),
    }


def versions() -> dict[str, str]:
    found = {"ssd-suite": ssd.__version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def model_files(path: Path) -> list[Path]:
    """The file, and then those beside it that hold its weights."""
    if path.suffix != ".onnx":
        return [path, path.with_suffix(".bin")] if path.suffix == ".xml" else [path]
    import onnx

    tensors = onnx.load(path, load_external_data=False).graph.initializer
    external = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    return [path, *(path.parent / name for name in sorted(external))]


def weights_hash(path: Path) -> str:
    """The SHA-256 of the file that holds the weights: for OpenVINO, the .bin. Of several, that of their hashes."""
    hashes = [sha256(file) for file in model_files(path)[1:] or [path]]
    return hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()


def structure(spec: ModelSpec) -> str:
    """The settings that decide a network's layers, as a short digest after its width."""
    options = {key: value for key, value in spec.options.items() if key not in _NOT_STRUCTURE}
    digest = _digest([options, len(spec.classes), spec.tile])
    return f"width {options['width']} #{digest}" if "width" in options else f"#{digest}"


def foreign_structure(foreign: Foreign, size_bytes: int) -> str:
    """Of another tool's file, only its size tells. Two figures of that outlast a change of its metadata."""
    megabytes = float(f"{size_bytes / 1e6:.2g}")
    return f"{megabytes:g} MB #{_digest([foreign.adapter.input, foreign.reader and foreign.reader.head])}"


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:6]


def describe_data(split: Split) -> Data:
    return Data(split.name, len(split), fingerprint(split), split.synthetic)
