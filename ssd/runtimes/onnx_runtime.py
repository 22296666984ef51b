"""ONNX exports, on any execution provider that the installed ONNX Runtime has."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx
import onnxruntime as ort

from ssd.config.runtime import Loading
from ssd.errors import SsdError, is_out_of_memory
from ssd.runtimes.adapters.fitting import signature_of
from ssd.runtimes.base import Runtime
from ssd.runtimes.layers import Layer, mean_by_name, precision_name
from ssd.runtimes.signature import SPEC_KEY, ModelFile, Port
from ssd.runtimes.tensors import element_type
from ssd.system.machine import usable_cores

_SUFFIX = "ExecutionProvider"
_GPU_BATCH_SIZE = 32
_ERRORS_ONLY = 3
_CONTROL_FLOW = ("If", "Loop", "Scan")  # whose time is that of the nodes inside them
_QUANTISING = {"QuantizeLinear", "DynamicQuantizeLinear"}


class OnnxRuntime(Runtime):
    """One session. On the CPU, streams are threads that call it at once, each with its share of the cores."""

    name = "onnxruntime"

    def __init__(self, path: Path, loading: Loading) -> None:
        settings, throughput, nms = loading.settings, loading.throughput, loading.nms
        provider, index = pick_device(settings.device)
        on_cpu = provider == f"CPU{_SUFFIX}"
        self.device = provider.removesuffix(_SUFFIX).lower() + (f":{index}" if index else "")
        self.precision, provider_options = _precision(provider, settings.precision)
        if index:
            provider_options["device_id"] = index
        options = ort.SessionOptions()
        options.log_severity_level = _ERRORS_ONLY
        if on_cpu:
            cores = settings.threads or usable_cores()
            self.streams = self.workers = min(settings.streams or (cores if throughput else 1), cores)
            # Each caller computes too, beside the session's one pool of `intra_op_num_threads - 1`.
            options.intra_op_num_threads = cores - self.streams + 1
            self.threads = cores
        else:
            self.streams = self.workers = settings.streams or (2 if throughput else 1)
        if provider in (f"CUDA{_SUFFIX}", f"Tensorrt{_SUFFIX}"):
            ort.preload_dlls()  # CUDA and cuDNN from pip are not on the loader's path
        try:
            stored = None if nms.iou is None else onnx.load(path, load_external_data=False)
            is_ours = stored is not None and any(entry.key == SPEC_KEY for entry in stored.metadata_props)
            self._source = _with_iou(stored, nms.iou) if stored and is_ours and nms.iou is not None else path
            self._options, self._providers = options, [(provider, provider_options)]
            self._session = ort.InferenceSession(self._source, options, self._providers, enable_fallback=0)
        except Exception as error:  # its errors share no base class
            raise SsdError(f"ONNX Runtime cannot load {path}: {_one_line(error)}") from error
        if self._session.get_providers()[0] != provider:
            raise SsdError(f"ONNX Runtime could not start {provider}: check its drivers, or set device=cpu")
        signature = signature_of(_describe(path, self._session), loading.adapter)
        super().__init__(signature, settings.batch_size or (1 if on_cpu else _GPU_BATCH_SIZE))
        self.static = not on_cpu  # accelerators choose their kernels again for each shape
        self._input_name = self._session.get_inputs()[0].name
        if self.io.int8 or self.input.dtype == np.float16:
            self.precision = "int8" if self.io.int8 else "fp16"

    def _execute(self, batch: np.ndarray) -> list[np.ndarray]:
        try:
            return self._session.run(None, self._inputs(batch))
        except Exception as error:  # they share no base class
            if not self.foreign or is_out_of_memory(error):
                raise
            raise SsdError(f"the model refuses an input of {list(batch.shape)}: {_one_line(error)}") from error

    def _inputs(self, batch: np.ndarray) -> dict[str, np.ndarray]:
        return self._feed(batch) if self.foreign else {self._input_name: batch}

    def _profile(self, batches: Sequence[np.ndarray]) -> list[Layer]:
        with tempfile.TemporaryDirectory() as scratch:
            self._options.enable_profiling = True
            self._options.profile_file_prefix = str(Path(scratch, "profile"))
            session = ort.InferenceSession(self._source, self._options, self._providers, enable_fallback=0)
            self._options.enable_profiling = False
            for batch in batches:
                session.run(None, self._inputs(batch))
            events = msgspec.json.decode(Path(session.end_profiling()).read_bytes())
        first_run = next(event for event in events if event["name"] == "model_run")
        warm = (event for event in events if event["ts"] > first_run["ts"] + first_run["dur"])
        nodes = (event for event in warm if event["cat"] == "Node" and event["args"]["op_name"] not in _CONTROL_FLOW)
        return mean_by_name(map(_layer, nodes), len(batches) - 1)


load = OnnxRuntime


def pick_device(device: str) -> tuple[str, str]:
    """`cuda:1` -> (`CUDAExecutionProvider`, `1`). `auto` is CUDA where it is installed."""
    # Azure's provider calls a web service and computes nothing here.
    local = (name for name in ort.get_available_providers() if name != f"Azure{_SUFFIX}")
    present = {name.removesuffix(_SUFFIX).lower(): name for name in local}
    kind, _, index = device.removesuffix(_SUFFIX).lower().partition(":")
    if kind == "auto":
        kind = "cuda" if "cuda" in present else "cpu"
    if kind not in present or (kind == "cpu" and index):
        raise SsdError(f"ONNX Runtime has no device {device!r} here; present: {', '.join(present)}")
    return present[kind], index


def _precision(provider: str, requested: str) -> tuple[str, dict[str, Any]]:
    """The precision that will be used, and the provider's options that bring it about."""
    if provider == f"Tensorrt{_SUFFIX}" and requested in ("auto", "fp16"):
        return "fp16", {"trt_fp16_enable": True}
    if requested not in ("auto", "fp32", "int8"):  # INT8 is the file's own
        raise SsdError(f"ONNX Runtime's {provider} runs this model in fp32, not {requested}")
    if provider == f"CUDA{_SUFFIX}":
        return ("tf32", {}) if requested == "auto" else ("fp32", {"use_tf32": 0})
    return "fp32", {}


def _with_iou(model: onnx.ModelProto, iou: float) -> bytes:
    def change(graph: onnx.GraphProto) -> None:
        for node in graph.node:
            if node.op_type == "NonMaxSuppression":
                node.input[3] = "changed_iou"
            for branch in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
                change(branch)

    change(model.graph)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([iou], np.float32), "changed_iou"))
    return model.SerializeToString()


def _describe(path: Path, session: ort.InferenceSession) -> ModelFile:
    metadata = session.get_modelmeta().custom_metadata_map
    inputs = {argument.name: _port(argument) for argument in session.get_inputs()}
    outputs = {argument.name: _port(argument) for argument in session.get_outputs()}
    nodes = [] if SPEC_KEY in metadata else onnx.load(path, load_external_data=False).graph.node
    return ModelFile(path, metadata, inputs, outputs, any(node.op_type in _QUANTISING for node in nodes))


def _layer(event: dict[str, Any]) -> Layer:
    """ONNX Runtime tells the provider of a node, and nothing finer."""
    node = event["args"]
    types = [name for tensor in node["input_type_shape"] for name in tensor]
    kernel = f"{node['provider'].removesuffix(_SUFFIX)} {node['op_name']}"
    name = event["name"].removesuffix("_kernel_time")
    return Layer(name, node["op_name"], event["dur"] / 1000, precision_name(types[0] if types else ""), kernel)


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:300]


def _port(argument: Any) -> Port:
    shape = tuple(length if isinstance(length, int) else None for length in argument.shape)
    return element_type("onnx", argument.type), shape
