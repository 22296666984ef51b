"""Replaying the forward and backward pass from CUDA graphs. A small model's step is otherwise all launch overhead."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

Pass = Callable[[Tensor, Tensor, Tensor], Tensor]  # images, boxes and labels to the loss's totals
_EAGER_CALLS = 2  # at each batch size: cuDNN chooses its kernels and gradients get their memory in these


class _Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    totals: Tensor


class GraphedPasses:
    """Runs a pass that adds to existing gradients and never waits for the device, with a graph for each shape.

    The first calls are real steps, and a capture runs nothing, so no warm-up moves BatchNorm's statistics.
    """

    def __init__(self) -> None:
        self._stream = torch.cuda.Stream()  # autograd ties a gradient to a stream, and the default cannot be captured
        self._pool = torch.cuda.graph_pool_handle()  # graphs run one at a time, so they share their memory
        self._calls: Counter[int] = Counter()
        self._captured: dict[torch.Size, _Captured] = {}

    def run(self, function: Pass, images: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
        inputs = [images, boxes, labels]
        self._calls[len(images)] += 1
        if self._calls[len(images)] <= _EAGER_CALLS:
            return self._eagerly(function, inputs)
        if labels.shape not in self._captured:
            self._captured[labels.shape] = self._capture(function, [each.clone() for each in inputs])
        captured = self._captured[labels.shape]
        for held, given in zip(captured.inputs, inputs, strict=True):
            held.copy_(given)
        captured.graph.replay()
        return captured.totals.clone()

    def _eagerly(self, function: Pass, inputs: list[Tensor]) -> Tensor:
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            totals = function(*inputs)
        torch.cuda.synchronize()
        return totals

    def _capture(self, function: Pass, inputs: list[Tensor]) -> _Captured:
        graph = torch.cuda.CUDAGraph()
        # A program's other threads may use CUDA meanwhile, which the default mode takes for an error.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            totals = function(*inputs)
        return _Captured(graph, inputs, totals)
