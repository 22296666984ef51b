"""Checkpoints and `torch.export` programs, run by PyTorch on the CPU or CUDA."""

import copy
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ssd.checkpoint import load_detector
from ssd.config.runtime import Loading, RuntimeSettings
from ssd.errors import SsdError
from ssd.models.detector import Detector
from ssd.models.inference import InferenceModel
from ssd.runtimes.base import Runtime
from ssd.runtimes.cuda_graphs import GraphedNetwork
from ssd.runtimes.layers import Layer
from ssd.runtimes.sample import Sample
from ssd.runtimes.signature import IoOptions, Signature, make_signature
from ssd.runtimes.tensors import element_type
from ssd.runtimes.torch_layers import time_layers
from ssd.system import hardware

_CPU_BATCH_SIZE, _MAX_CUDA_BATCH_SIZE = 8, 32
_BYTES_PER_PIXEL = 2048  # of an input, for its maps, cuDNN's workspace and the graphs; ample for VGG in fp32
_replaced_threads: dict[int, int] = {}  # the limit that a runtime set -> the count before it


class ModuleRuntime(Runtime):
    """A module that maps `image` to the outputs of `signature`."""

    name = "torch"

    def __init__(
        self,
        module: Callable[[Tensor], Sequence[Tensor]],
        signature: Signature,
        device: torch.device,
        precision: str,
        batch_size: int | None,
    ) -> None:
        super().__init__(signature, batch_size or _default_batch_size(device, signature.spec.input_size))
        self._module, self._device = module, device
        self.device, self.precision = str(device), precision
        self._turn = threading.Lock()
        if device.type == "cuda":
            self.workers = 2  # one stacks and pins its batch while the other has the device
            self.device_name = torch.cuda.get_device_name(device)
        elif device.type == "cpu":
            self.threads = torch.get_num_threads()
            self.waits_for_threads = self.threads > 1

    def peak_device_memory_mb(self) -> float | None:
        return torch.cuda.max_memory_reserved(self._device) / 1e6 if self._device.type == "cuda" else None

    def reset_peak_device_memory(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.empty_cache()  # the peak restarts from what is reserved
            torch.cuda.reset_peak_memory_stats(self._device)

    def _profile(self, batches: Sequence[np.ndarray]) -> list[Layer]:
        self._execute(batches[0])
        return time_layers(self._module, self._execute, batches[1:], self._device)

    def _synchronize(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.current_stream(self._device).synchronize()

    def _execute(self, batch: np.ndarray) -> list[np.ndarray]:
        images = torch.from_numpy(batch if batch.flags.writeable else batch.copy())
        on_gpu = self._device.type == "cuda"
        if on_gpu:
            images = images.pin_memory()
        with self._turn, torch.inference_mode(), hardware.autocast(self._device, self.precision):
            # cuDNN would otherwise run float32 convolutions in TF32.
            with torch.backends.cudnn.flags(enabled=True, benchmark=self.static, allow_tf32=False):
                outputs = self._module(images.to(self._device, non_blocking=on_gpu))
            on_host = [output.to("cpu", non_blocking=on_gpu) for output in outputs]
            self._synchronize()
        # Pinned memory is scarce, and the caller may keep its results for long.
        return [output.numpy().copy() if on_gpu else output.numpy() for output in on_host]


class TorchRuntime(ModuleRuntime):
    """A copy of `detector` as it is now. The original is left alone, and later changes to it are not seen."""

    def __init__(
        self,
        detector: Detector,
        device: str | torch.device = "auto",
        precision: str = "fp32",
        batch_size: int | None = None,
        cuda_graphs: bool = False,
    ) -> None:
        device = hardware.pick_device(str(device))
        precision = hardware.pick_precision(precision, device)
        network = copy.deepcopy(detector).eval().requires_grad_(False).to(device)
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d):  # cast once here, where autocast would in every call
                layer.to(dtype=hardware.DTYPES[precision], memory_format=torch.channels_last)  # type: ignore[call-overload]
        model = InferenceModel(network)
        if cuda_graphs and device.type == "cuda":
            # The network alone: the amount of work in NMS depends on the scores.
            model.detector = GraphedNetwork(network)
            self.static = True
        super().__init__(model, _signature(detector), device, precision, batch_size)
        self._model, self._network, self._eager_network = model, model.detector, network

    def _profile(self, batches: Sequence[np.ndarray]) -> list[Layer]:
        """Without CUDA graphs, which replay the network as one piece."""
        self._model.detector = self._eager_network
        try:
            return super()._profile(batches)
        finally:
            self._model.detector = self._network

    def postprocess_share(self, samples: Sequence[Sample]) -> float:
        marks = []

        def mark(*_: object) -> None:
            self._synchronize()
            marks.append(time.perf_counter())

        with self._network.register_forward_hook(mark):
            for sample in samples:
                mark()
                self.run([sample])
                mark()
        start, middle, end = np.reshape(marks, (-1, 3)).T
        return float(np.median((end - middle) / (end - start)))


def load(path: Path, loading: Loading) -> TorchRuntime:
    settings = loading.settings
    configure_torch(settings, loading.throughput)
    detector = load_detector(path)
    detector.spec = loading.nms.applied_to(detector.spec)
    return TorchRuntime(detector, settings.device, settings.precision, settings.batch_size, cuda_graphs=True)


def configure_torch(settings: RuntimeSettings, throughput: bool) -> None:
    if settings.streams not in (None, 1):
        raise SsdError(f"torch runs one batch at a time, so streams={settings.streams} cannot be met")
    if throughput:  # a batch's maps are large enough for page faults to take a third of the time
        hardware.keep_freed_memory()
    # The count is the process's. An earlier runtime's limit is undone; one that the program has set since is kept.
    current = torch.get_num_threads()
    unlimited = _replaced_threads.get(current, current)
    _replaced_threads.clear()
    if settings.threads:
        _replaced_threads[settings.threads] = unlimited
    if (wanted := settings.threads or unlimited) != current:
        torch.set_num_threads(wanted)


def batch_size_within(free_bytes: int, input_size: tuple[int, int]) -> int:
    """The power of two whose batch takes at most half of this GPU memory."""
    fitting = free_bytes // (2 * _BYTES_PER_PIXEL * input_size[0] * input_size[1])
    return min(1 << max(fitting.bit_length() - 1, 0), _MAX_CUDA_BATCH_SIZE)


def _default_batch_size(device: torch.device, input_size: tuple[int, int]) -> int:
    if device.type != "cuda":
        return _CPU_BATCH_SIZE
    reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return batch_size_within(torch.cuda.mem_get_info(device)[0] + reusable, input_size)


def _signature(detector: Detector) -> Signature:
    uint8, float32, int64 = (element_type("numpy", name) for name in ("uint8", "float32", "int64"))
    outputs = [(float32, (None, None, 4)), (float32, (None, None)), (int64, (None, None)), (int64, (None,))]
    return make_signature(detector.spec, IoOptions(), [(uint8, (None, None, None, 3))], outputs)
