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
    return [path, path.with_suffix(".bin")] if path.suffix == ".xml" else [path]


def weights_hash(path: Path) -> str:
    """The SHA-256 of the file that holds the weights: for OpenVINO, the .bin."""
    return sha256(model_files(path)[-1])


def structure(spec: ModelSpec) -> str:
    """The settings that decide a network's layers, as a short digest after its width."""
    options = {key: value for key, value in spec.options.items() if key not in _NOT_STRUCTURE}
    digest = hashlib.sha256(msgspec.json.encode([options, len(spec.classes)], order="sorted")).hexdigest()[:6]
    return f"width {options['width']} #{digest}" if "width" in options else f"#{digest}"


def describe_data(split: Split) -> Data:
    return Data(split.name, len(split), fingerprint(split), split.synthetic)
