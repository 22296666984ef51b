"""OpenVINO exports, on any device that OpenVINO finds."""

import logging
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np
import openvino as ov
from msgspec.structs import replace

from ssd.config.runtime import NmsChanges, RuntimeSettings
from ssd.errors import SsdError
from ssd.runtimes.base import Runtime, Sample
from ssd.runtimes.openvino_core import all_nodes, core
from ssd.runtimes.openvino_seal import check_seal
from ssd.runtimes.openvino_split import Request, around, network_of
from ssd.runtimes.signature import IO_KEY, MODEL_API_OUTPUT, OUTPUT_LAYOUTS, SPEC_KEY, Port, read_signature
from ssd.runtimes.tensors import element_type

log = logging.getLogger(__name__)

Shape = tuple[int, ...] | None  # None is the shape in the file
_PRECISIONS = {"fp32": ov.Type.f32, "bf16": ov.Type.bf16, "fp16": ov.Type.f16}


class OpenVinoRuntime(Runtime):
    """Compiles a static graph for each batch size, and keeps a queue of requests for each."""

    name = "openvino"

    def __init__(self, path: Path, settings: RuntimeSettings, throughput: bool, iou: float | None = None) -> None:
        self._path = path
        self._target = pick_device(settings.device)
        settings = settings_for(self._target, settings)
        self._model = _read_model(path)
        for result in self._model.get_results()[len(OUTPUT_LAYOUTS) :]:
            if MODEL_API_OUTPUT in result.output(0).get_names():
                self._model.remove_result(result)
        if iou is not None:
            _set_iou(self._model, iou)
        stored = self._model.get_rt_info()
        metadata = {key: stored[key].astype(str) for key in (SPEC_KEY, IO_KEY) if key in stored}
        ports = map(_port, self._model.inputs), map(_port, self._model.outputs)
        super().__init__(read_signature(path, metadata, *ports), settings.batch_size or 1)
        self.static = self.host_size is not None
        self._properties = _properties(self._target, settings, throughput)
        self._compiling = threading.Lock()
        self._models: dict[Shape, ov.CompiledModel] = {}
        self._idle: dict[Shape, SimpleQueue[Request]] = {}
        self._describe(self._compiled(self._main_shape()), settings.precision)

    def postprocess_share(self, samples: Sequence[Sample]) -> float | None:
        """From OpenVINO's own counters."""
        if self._target != "CPU":
            return None
        compiled = self._compile(self._main_shape(), PERF_COUNT=True)
        graph = compiled.get_runtime_model()
        network = network_nodes(graph, lambda node: node.get_rt_info()["layerType"] == "Convolution")
        request = compiled.create_infer_request()
        totals = []  # (network, all) seconds so far: the counters are running means
        for count, sample in enumerate([samples[0], *samples], start=1):
            request.infer(np.stack([sample.pixels] * self.batch_size))
            times = {entry.node_name: count * entry.real_time.total_seconds() for entry in request.profiling_info}
            totals.append((sum(times.get(name, 0) for name in network), sum(times.values())))
        inside, whole = np.diff(totals, axis=0).T  # which leaves out the first, cold call
        return float(np.median(1 - inside / whole).clip(0, 1))

    def _execute(self, batch: np.ndarray) -> list[np.ndarray]:
        return self._infer(batch, batch.shape if self.static else None)

    def _execute_as_stored(self, batch: np.ndarray) -> list[np.ndarray]:
        return self._infer(batch, None)

    def _infer(self, batch: np.ndarray, shape: Shape) -> list[np.ndarray]:
        idle = self._idle.get(shape) or self._make_requests(shape)
        request = idle.get()
        try:
            return request(batch)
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
        return [partial(_run, compiled.create_infer_request(), self.workers > 1) for _ in range(self.workers)]

    def _compiled(self, shape: Shape) -> ov.CompiledModel:
        if shape not in self._models:
            self._models[shape] = self._compile(shape)
        return self._models[shape]

    def _for_device(self, shape: Shape) -> ov.Model:
        model = self._model.clone()
        if shape:
            model.reshape(list(shape))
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

    def __init__(self, path: Path, settings: RuntimeSettings, throughput: bool, iou: float | None = None) -> None:
        super().__init__(path, settings, throughput, iou)
        self.static = True

    def postprocess_share(self, samples: Sequence[Sample]) -> None:
        return None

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


def load(path: Path, settings: RuntimeSettings, throughput: bool, nms: NmsChanges) -> OpenVinoRuntime:
    on_accelerator = pick_device(settings.device).startswith(("NPU", "GPU"))
    return (SplitRuntime if on_accelerator else OpenVinoRuntime)(path, settings, throughput, nms.iou)


def settings_for(target: str, settings: RuntimeSettings) -> RuntimeSettings:
    """The NPU has no float32, which is the default."""
    if target.startswith("NPU") and settings.precision == "fp32":
        log.info("The NPU has no fp32, so it runs the network in its own precision")
        return replace(settings, precision="auto")
    return settings


def _run(request: ov.InferRequest, queued: bool, batch: np.ndarray) -> list[np.ndarray]:
    request.set_input_tensor(ov.Tensor(batch, shared_memory=batch.flags.writeable))
    if queued:  # behind the running ones, so that no stream waits for Python
        request.start_async()
        request.wait()
    else:  # on this thread, which spares it a wake-up
        request.infer(share_outputs=True)
    return [tensor.data.copy() for tensor in request.output_tensors]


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


def network_nodes(model: ov.Model, is_convolution: Callable[[ov.Node], bool]) -> set[str]:
    """The names of the convolutions and of all that they depend on. The rest is postprocessing."""
    names: set[str] = set()
    for node in reversed(model.get_ordered_ops()):
        if node.get_friendly_name() in names or is_convolution(node):
            sources = (source.get_node() for source in node.input_values())
            names.update(member.get_friendly_name() for member in (node, *sources))
    return names


def _read_model(path: Path) -> ov.Model:
    weights = path.with_suffix(".bin")
    if not weights.is_file():
        raise SsdError(f"{path} needs its weights beside it, in {weights.name}")
    check_seal(path)
    try:
        return core().read_model(path, weights)
    except RuntimeError as error:
        raise SsdError(f"{path} or {weights.name} is damaged, or is not an OpenVINO model") from error


def _set_iou(model: ov.Model, iou: float) -> None:
    for node in all_nodes(model):
        if node.get_type_name() == "NonMaxSuppression":
            node.input(3).replace_source_output(ov.op.Constant(np.array(iou, np.float32)).output(0))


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


def _port(output: ov.Output) -> Port:
    shape = tuple(length.get_length() if length.is_static else None for length in output.get_partial_shape())
    return element_type("openvino", output.get_element_type().get_type_name()), shape
