"""What a result depends on besides its settings: hardware, versions, and the exact weights and annotations."""

import contextlib
import platform
import re
from importlib import metadata
from pathlib import Path

import psutil

import ssd
from ssd.benchmark.results import Data
from ssd.core.structures import Split
from ssd.data.identity import fingerprint
from ssd.system.files import sha256
from ssd.system.machine import usable_cores

_PACKAGES = ("numpy", "torch", "torchvision", "openvino", "nncf", "onnxruntime", "onnxruntime-gpu", "mlcommons-loadgen")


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


def describe_data(split: Split) -> Data:
    return Data(split.name, len(split), fingerprint(split), split.synthetic)
