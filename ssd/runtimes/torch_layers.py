"""Layer times from torch's profiler."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile, record_function

from ssd.runtimes.layers import Layer, mean_by_name, precision_name


def time_layers(
    module: Any, execute: Callable[[np.ndarray], object], batches: Sequence[np.ndarray], device: torch.device
) -> list[Layer]:
    """A layer for each innermost module, and one for each kind of operator that runs outside them."""
    on_gpu = device.type == "cuda"
    activities = [ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * on_gpu]
    leaves = {name: leaf for name, leaf in module.named_modules() if name and not any(leaf.children())}
    with _marked(leaves), profile(activities=activities, record_shapes=True) as profiler:
        for batch in batches:
            execute(batch)
    calls = []
    for event in profiler.events() or ():
        if event.cpu_parent is None and event.device_type == DeviceType.CPU:
            work = max(_with_descendants(event), key=lambda each: _own_microseconds(each, on_gpu))
            kernel = work.kernels[0].name if work.kernels else work.name
            kind = type(leaves[event.name]).__name__ if event.name in leaves else event.name.removeprefix("aten::")
            microseconds = event.device_time_total if on_gpu else event.cpu_time_total
            precision = precision_name(next(iter(work.input_dtypes or ()), ""))
            calls.append(Layer(event.name, kind, microseconds / 1000, precision, kernel))
    return mean_by_name(calls, len(batches))


@contextmanager
def _marked(modules: dict[str, nn.Module]) -> Iterator[None]:
    """Each module's calls are ranges with its name."""
    open_ranges: list[record_function] = []

    def enter(name: str) -> None:
        open_ranges.append(record_function(name))
        open_ranges[-1].__enter__()

    def leave(*_: object) -> None:
        open_ranges.pop().__exit__(None, None, None)

    with ExitStack() as hooks:
        for name, module in modules.items():
            hooks.enter_context(module.register_forward_pre_hook(lambda *_, name=name: enter(name)))
            hooks.enter_context(module.register_forward_hook(leave))
        yield


def _with_descendants(event: Any) -> Iterator[Any]:
    yield event
    for child in event.cpu_children:
        yield from _with_descendants(child)


def _own_microseconds(event: Any, on_gpu: bool) -> float:
    """A module's range has only Python's time, which says nothing of its kernel."""
    if "::" not in event.name:
        return -1.0
    return float(event.self_device_time_total if on_gpu else event.self_cpu_time_total)
