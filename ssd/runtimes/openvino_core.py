"""One OpenVINO core for the whole process.

On Linux each core's CPU plugin gives its thread a new signal stack, and puts the one before back when it is dropped.
Cores that are dropped in the order they were made thus leave a freed stack, and the next Ctrl-C or child's exit is a
segmentation fault.
"""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import openvino as ov

FLOAT32 = {"INFERENCE_PRECISION_HINT": ov.Type.f32, "ENABLE_CPU_PINNING": False}  # for compiling on the CPU


@cache
def core() -> ov.Core:
    return ov.Core()


@contextmanager
def signal_stack_kept() -> Iterator[None]:
    """For NNCF, which makes cores of its own."""
    if sys.platform != "linux":
        yield
        return
    sigaltstack, saved = ctypes.CDLL(None).sigaltstack, ctypes.create_string_buffer(64)  # room for a stack_t
    sigaltstack(None, saved)
    try:
        yield
    finally:
        sigaltstack(saved, None)


def all_nodes(model: ov.Model) -> Iterator[ov.Node]:
    """Those in branches too."""
    for node in model.get_ops():
        yield node
        if node.get_type_name() == "If":
            for body in (node.get_then_body(), node.get_else_body()):
                yield from all_nodes(body)
