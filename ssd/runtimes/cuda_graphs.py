"""Replaying a network from CUDA graphs, which removes the cost of launching each of its kernels."""

import torch
from torch import Tensor, nn

_WARM_UP_CALLS = 3  # cuDNN chooses its kernels and allocates its workspace in these, outside the capture


class GraphedNetwork(nn.Module):
    """`network`, captured once for each input shape. Each call overwrites the outputs of any before it."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self._captured: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensor, tuple[Tensor, Tensor]]] = {}

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        with torch.cuda.device(images.device):
            if images.shape not in self._captured:
                self._capture(images.clone())
            graph, graph_input, graph_outputs = self._captured[images.shape]
            graph_input.copy_(images)
            graph.replay()
        return graph_outputs

    def _capture(self, images: Tensor) -> None:
        if not self._captured:  # graphs run one at a time, so they share their memory, which takes one stream
            self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            for _ in range(_WARM_UP_CALLS):
                self.network(images)
        torch.cuda.current_stream().wait_stream(self._stream)
        graph = torch.cuda.CUDAGraph()
        # Other threads may pin memory meanwhile, which the default mode takes for an error.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            outputs = self.network(images)
        self._captured[images.shape] = graph, images, outputs
