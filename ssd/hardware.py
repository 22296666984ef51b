"""Choosing torch's device and precision from the hardware."""

import ctypes
import os
import platform
from contextlib import AbstractContextManager

import torch

from ssd.errors import SsdError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def pick_device(name: str = "auto") -> torch.device:
    """`auto` is CUDA where present. A device that is absent is an error, never the CPU."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    name = name.lower()
    if name == "auto":
        name = "cuda" if gpus else "cpu"
    if name == "cuda" and gpus:
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    if name not in ("cpu", *gpus):
        raise SsdError(f"torch has no device {name!r} here; present: {', '.join(['cpu', *gpus])}")
    return torch.device(name)


def pick_precision(name: str, device: torch.device) -> str:
    """`auto` is bf16 only where it is native: emulated, it is slower than fp32."""
    if name == "auto":
        if device.type == "cuda":
            return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
        return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"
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
