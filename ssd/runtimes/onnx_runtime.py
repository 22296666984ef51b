"""ONNX exports, on any execution provider that the installed ONNX Runtime has."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from ssd.config.runtime import NmsChanges, RuntimeSettings
from ssd.errors import SsdError
from ssd.runtimes.base import Runtime
from ssd.runtimes.signature import Port, read_signature
from ssd.runtimes.tensors import element_type
from ssd.system.machine import usable_cores

_SUFFIX = "ExecutionProvider"
_GPU_BATCH_SIZE = 32
_ERRORS_ONLY = 3


class OnnxRuntime(Runtime):
    """One session. On the CPU, streams are threads that call it at once, each with its share of the cores."""

    name = "onnxruntime"

    def __init__(self, path: Path, settings: RuntimeSettings, throughput: bool, nms: NmsChanges) -> None:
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
            model = path if nms.iou is None else _with_iou(path, nms.iou)
            self._session = ort.InferenceSession(model, options, [(provider, provider_options)], enable_fallback=0)
        except Exception as error:  # its errors share no base class
            raise SsdError(f"ONNX Runtime cannot load {path}: {' '.join(str(error).split())[:300]}") from error
        if self._session.get_providers()[0] != provider:
            raise SsdError(f"ONNX Runtime could not start {provider}: check its drivers, or set device=cpu")
        metadata = self._session.get_modelmeta().custom_metadata_map
        inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        signature = read_signature(path, metadata, map(_port, inputs), map(_port, outputs))
        super().__init__(signature, settings.batch_size or (1 if on_cpu else _GPU_BATCH_SIZE))
        self.static = not on_cpu  # accelerators choose their kernels again for each shape
        self._input_name = inputs[0].name

    def _execute(self, batch: np.ndarray) -> list[np.ndarray]:
        return self._session.run(None, {self._input_name: batch})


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
    if requested not in ("auto", "fp32"):
        raise SsdError(f"ONNX Runtime's {provider} runs this model in fp32, not {requested}")
    if provider == f"CUDA{_SUFFIX}":
        return ("tf32", {}) if requested == "auto" else ("fp32", {"use_tf32": 0})
    return "fp32", {}


def _with_iou(path: Path, iou: float) -> bytes:
    import onnx

    def change(graph: onnx.GraphProto) -> None:
        for node in graph.node:
            if node.op_type == "NonMaxSuppression":
                node.input[3] = "changed_iou"
            for branch in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
                change(branch)

    model = onnx.load(path, load_external_data=False)
    change(model.graph)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([iou], np.float32), "changed_iou"))
    return model.SerializeToString()


def _port(argument: Any) -> Port:
    shape = tuple(length if isinstance(length, int) else None for length in argument.shape)
    return element_type("onnx", argument.type), shape
