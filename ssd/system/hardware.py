"""Choosing torch's device and precision from the hardware."""

import ctypes
import logging
import platform
import warnings
from contextlib import AbstractContextManager
from functools import cache

import torch

from ssd.errors import SsdError
from ssd.system import distributed

log = logging.getLogger(__name__)

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def pick_device(name: str = "auto") -> torch.device:
    """`auto` is CUDA where it works. A device that is asked for and cannot be had is an error, never the CPU."""
    name = name.lower()
    if name == "cpu":
        return torch.device(name)
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name == "auto":
        return _best_device() if gpus else torch.device("cpu")
    if name == "cuda" and gpus:
        name = f"cuda:{distributed.local_rank()}"
    present = ["cpu", *gpus, *(["mps"] if torch.backends.mps.is_available() else [])]
    if name not in present:
        raise SsdError(f"torch has no device {name!r} here; present: {', '.join(present)}")
    if fault := _fault(name):
        raise SsdError(f"{name} is present but does not work: {fault}")
    return torch.device(name)


@cache
def _best_device() -> torch.device:
    first = f"cuda:{distributed.local_rank() % torch.cuda.device_count()}"
    if fault := _fault(first):
        log.warning("Using the CPU, since CUDA does not work here: %s", fault)
        return torch.device("cpu")
    return pick_device("cuda")


@cache
def _fault(name: str) -> str | None:
    """Why a small kernel fails on the device, if it does. A card is listed even if it or its driver is too old."""
    with warnings.catch_warnings(record=True, action="always") as caught:  # torch gives the cause as a warning
        try:
            torch.ones(1, device=name).add(1).item()
        except (RuntimeError, AssertionError) as error:
            reasons = [str(error).partition("\n")[0], *(str(warning.message) for warning in caught or [])]
            return " ".join(" ".join(reasons).split())
    return None


def pick_precision(name: str, device: torch.device) -> str:
    """`auto` is bf16 only where it is native: emulated, it is slower than fp32."""
    if name == "auto":
        if device.type == "cuda":
            return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
        return "bf16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"
    if name not in DTYPES:
        raise SsdError(f"torch has no precision {name!r}: choose from auto, {', '.join(DTYPES)}")
    return name


def autocast(device: torch.device, precision: str) -> AbstractContextManager[object]:
    # CUDA graphs cannot replay casts that autocast has cached.
    return torch.autocast(device.type, DTYPES[precision], enabled=precision != "fp32", cache_enabled=False)


def keep_freed_memory() -> None:
    """Stop glibc from handing each step's activations back to the kernel, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # mallopt's parameter numbers
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(mmap_max, 0)
