"""Replaying a network from CUDA graphs, which removes the cost of launching each of its kernels."""

from collections.abc import Callable

import torch
from torch import Tensor

Network = Callable[[Tensor], tuple[Tensor, Tensor]]
_WARM_UP_CALLS = 3  # cuDNN chooses its kernels and allocates its workspace in these, outside the capture


class GraphedNetwork:
    """`network`, captured once for each input shape. Each call overwrites the outputs of the one before."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._captured: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensor, tuple[Tensor, Tensor]]] = {}

    def __call__(self, images: Tensor) -> tuple[Tensor, Tensor]:
        with torch.cuda.device(images.device):
            if images.shape not in self._captured:
                self._capture(images.clone())
            graph, graph_input, graph_outputs = self._captured[images.shape]
            graph_input.copy_(images)
            graph.replay()
        return graph_outputs

    def _capture(self, images: Tensor) -> None:
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(_WARM_UP_CALLS):
                self._network(images)
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        # Other threads may pin memory meanwhile, which the default mode takes for an error.
        with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            outputs = self._network(images)
        self._captured[images.shape] = graph, images, outputs
