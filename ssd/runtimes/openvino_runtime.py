"""OpenVINO exports, on any device that OpenVINO finds."""

import logging
import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np
import openvino as ov
from msgspec.structs import replace

from ssd.config.runtime import Loading, RuntimeSettings
from ssd.errors import SsdError
from ssd.runtimes.adapters.fitting import signature_of
from ssd.runtimes.base import Runtime
from ssd.runtimes.layers import Layer
from ssd.runtimes.openvino_core import core
from ssd.runtimes.openvino_file import describe, is_ours, read_model, set_iou
from ssd.runtimes.openvino_layers import network_nodes, time_layers
from ssd.runtimes.openvino_split import Request, around, network_of
from ssd.runtimes.sample import Sample

log = logging.getLogger(__name__)

Shape = tuple[int, ...] | None  # None is the shape in the file
_PRECISIONS = {"fp32": ov.Type.f32, "bf16": ov.Type.bf16, "fp16": ov.Type.f16}


class OpenVinoRuntime(Runtime):
    """Compiles a static graph for each batch size, and keeps a queue of requests for each."""

    name = "openvino"

    def __init__(self, path: Path, model: ov.Model, loading: Loading) -> None:
        self._path, self._model = path, model
        self._target = pick_device(loading.settings.device)
        settings = settings_for(self._target, loading.settings)
        if loading.nms.iou is not None and is_ours(model):
            set_iou(model, loading.nms.iou)
        file = describe(path, model)
        super().__init__(signature_of(file, loading.adapter), settings.batch_size or 1)
        self._input_names = list(file.inputs)
        self.static = self.host_size is not None
        self._properties = _properties(self._target, settings, loading.throughput)
        self._compiling = threading.Lock()
        self._models: dict[Shape, ov.CompiledModel] = {}
        self._idle: dict[Shape, SimpleQueue[Request]] = {}
        self._describe(self._compiled(self._main_shape()), settings.precision)

    def postprocess_share(self, samples: Sequence[Sample]) -> float | None:
        """From OpenVINO's own counters."""
        if self._target != "CPU" or self.foreign:
            return None
        compiled = self._compile(self._main_shape(), PERF_COUNT=True)
        batches = [self._stacked([sample] * self.batch_size) for sample in [samples[0], *samples]]
        layers, graph = time_layers(compiled, batches), compiled.get_runtime_model()
        network = network_nodes(graph, lambda node: node.get_rt_info()["layerType"] == "Convolution")
        return 1 - sum(layer.ms for layer in layers if layer.name in network) / sum(layer.ms for layer in layers)

    def _profile(self, batches: Sequence[np.ndarray]) -> list[Layer]:
        compiled = self._compile(self._main_shape(), PERF_COUNT=True)
        return time_layers(compiled, [self._inputs(batch) for batch in batches])

    def _inputs(self, batch: np.ndarray) -> list[np.ndarray]:
        if not self.foreign:
            return [batch]
        by_name = self._feed(batch)
        return [by_name[name] for name in self._input_names]

    def _execute(self, batch: np.ndarray) -> list[np.ndarray]:
        return self._infer(batch, batch.shape if self.static else None)

    def _execute_as_stored(self, batch: np.ndarray) -> list[np.ndarray]:
        return self._infer(batch, None)

    def _infer(self, batch: np.ndarray, shape: Shape) -> list[np.ndarray]:
        idle = self._idle.get(shape) or self._make_requests(shape)
        request = idle.get()
        try:
            return request(self._inputs(batch))
        finally:
            idle.put(request)

    def _make_requests(self, shape: Shape) -> "SimpleQueue[Request]":
        with self._compiling:
            idle: SimpleQueue[Request] = SimpleQueue()
            for request in self._new_requests(shape):
                idle.put(request)
            return self._idle.setdefault(shape, idle)

    def _new_requests(self, shape: Shape) -> list[Request]:
        compiled = self._compiled(shape)
        queued = self.streams > 1
        return [partial(_call, compiled.create_infer_request(), queued) for _ in range(self.workers)]

    def _compiled(self, shape: Shape) -> ov.CompiledModel:
        if shape not in self._models:
            self._models[shape] = self._compile(shape)
        return self._models[shape]

    def _for_device(self, shape: Shape) -> ov.Model:
        model = self._model.clone()
        if shape:
            inputs = self._inputs(np.empty(shape, self.input.dtype))
            model.reshape({index: list(array.shape) for index, array in enumerate(inputs)})
        return model

    def _main_shape(self) -> Shape:
        if self.host_size is None:
            return None
        lengths = dict(zip("NHWC", (self.batch_size, *self.host_size, 3), strict=True))
        return tuple(lengths[axis] for axis in self.input.layout)

    def _compile(self, shape: Shape, **extra: Any) -> ov.CompiledModel:
        try:
            return core().compile_model(self._for_device(shape), self._target, self._properties | extra)
        except RuntimeError as error:
            reason = str(error).strip().splitlines()[-1]
            raise SsdError(f"OpenVINO cannot compile {self._path} for {self._target}: {reason}") from error

    def _describe(self, compiled: ov.CompiledModel, requested: str) -> None:
        """Ask the compiled model what it does, since a device takes the settings as hints."""
        self.device = ",".join(np.atleast_1d(compiled.get_property("EXECUTION_DEVICES")))
        if self.device != "CPU":
            self.device_name = core().get_property(self.device.split(",")[0], "FULL_DEVICE_NAME")
        used = _property(compiled, "INFERENCE_PRECISION_HINT")
        precision = next((name for name, kind in _PRECISIONS.items() if kind == used), "mixed")
        if requested in _PRECISIONS and precision != requested:
            raise SsdError(f"OpenVINO would run {precision} on {self.device}, not {requested}: set precision=auto")
        if self.io.int8:  # `precision` is then that of the layers left in float
            precision = "int8" if precision == "fp32" else f"int8+{precision}"
        self.precision = precision
        self.threads = _property(compiled, "INFERENCE_NUM_THREADS")
        self.streams = int(compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS"))
        self.workers = 1 if self._properties["PERFORMANCE_HINT"] == "LATENCY" else 2 * self.streams
        self.waits_for_threads = self.workers > 1 or self.device != "CPU"  # one CPU request runs on its caller's thread


class SplitRuntime(OpenVinoRuntime):
    """The network on the device, compiled for each batch size, and the rest on the CPU for images of any size."""

    def __init__(self, path: Path, model: ov.Model, loading: Loading) -> None:
        super().__init__(path, model, loading)
        self.static = True

    def postprocess_share(self, samples: Sequence[Sample]) -> None:
        return None

    def _profile(self, batches: Sequence[np.ndarray]) -> list[Layer]:
        """The device's part alone."""
        compiled = self._compile(self._main_shape(), PERF_COUNT=True)
        before = around(compiled, self._model).before
        return time_layers(compiled, [before([batch]).to_tuple() for batch in batches])

    def _infer(self, batch: np.ndarray, shape: Shape) -> list[np.ndarray]:
        return super()._infer(batch, batch.shape[:1])

    def _main_shape(self) -> Shape:
        return (self.batch_size,)

    def _new_requests(self, shape: Shape) -> list[Request]:
        parts = around(self._compiled(shape), self._model)
        return [parts.new_request() for _ in range(self.workers)]

    def _for_device(self, shape: Shape) -> ov.Model:
        assert shape is not None
        return network_of(self._model, shape[0])


def load(path: Path, loading: Loading) -> OpenVinoRuntime:
    on_accelerator = pick_device(loading.settings.device).startswith(("NPU", "GPU"))
    model = read_model(path)
    if path.suffix == ".onnx" and is_ours(model):
        raise SsdError(f"{path} runs on onnxruntime, not openvino: `ssd export` writes a file for each runtime")
    return (SplitRuntime if on_accelerator and is_ours(model) else OpenVinoRuntime)(path, model, loading)


def settings_for(target: str, settings: RuntimeSettings) -> RuntimeSettings:
    """The NPU has no float32, which is the default."""
    if target.startswith("NPU") and settings.precision == "fp32":
        log.info("The NPU has no fp32, so it runs the network in its own precision")
        return replace(settings, precision="auto")
    return settings


def pick_device(name: str) -> str:
    """`auto` is the CPU. In capitals, AUTO is OpenVINO's own chooser, and AUTO:GPU,CPU gives it a list."""
    target = "CPU" if name == "auto" else name.upper()
    wanted = [] if target == "AUTO" else target.removeprefix("AUTO:").split(",")
    if wanted != ["CPU"]:  # listing the devices loads every plugin
        present = core().available_devices
        for device in wanted:
            if device not in present and f"{device}.0" not in present:
                raise SsdError(f"OpenVINO has no device {device!r} here; present: {', '.join(present)}")
    return target


def _call(request: ov.InferRequest, queued: bool, inputs: list[np.ndarray]) -> list[np.ndarray]:
    for index, array in enumerate(inputs):
        request.set_input_tensor(index, ov.Tensor(array, shared_memory=array.flags.writeable))
    if not queued:  # on this thread, which spares it a wake-up
        return list(request.infer().values())
    request.start_async()  # behind the running ones, so that no stream waits for Python
    request.wait()
    return list(request.results.values())


def _properties(target: str, settings: RuntimeSettings, throughput: bool) -> dict[str, Any]:
    many = settings.streams > 1 if settings.streams else throughput
    properties = {
        "PERFORMANCE_HINT": "THROUGHPUT" if many else "LATENCY",
        "INFERENCE_PRECISION_HINT": _PRECISIONS.get(settings.precision),
        "CACHE_DIR": settings.cache_dir and str(settings.cache_dir),
    }
    if target.startswith("AUTO"):  # it would otherwise begin on the CPU, and return there on an error
        properties |= {"ENABLE_STARTUP_FALLBACK": False, "ENABLE_RUNTIME_FALLBACK": False}
    if target.startswith(("CPU", "GPU")):
        properties["NUM_STREAMS"] = settings.streams and str(settings.streams)
    else:
        properties["PERFORMANCE_HINT_NUM_REQUESTS"] = settings.streams and str(settings.streams)
    if target == "CPU":
        properties["INFERENCE_NUM_THREADS"] = settings.threads
        properties["ENABLE_CPU_PINNING"] = False  # a pinned thread cannot leave a core that another process has taken
    if target.startswith("GPU"):  # batches are ours to form
        properties["ALLOW_AUTO_BATCHING"] = False
    return {key: value for key, value in properties.items() if value is not None}


def _property(compiled: ov.CompiledModel, key: str) -> Any:
    """A compiled model's property, or None. Under AUTO it is that of the device chosen."""
    supported = compiled.get_property("SUPPORTED_PROPERTIES")
    if key in supported:
        return compiled.get_property(key)
    if "DEVICE_PROPERTIES" in supported:
        return next(iter(compiled.get_property("DEVICE_PROPERTIES").values())).get(key)
    return None
