"""torchvision's SSD as its users deploy it: eagerly, or exported to ONNX for ONNX Runtime and OpenVINO.

Each form gets the same care as ours: a resize on the host, a static shape, and settings for latency or throughput.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import nncf
import numpy as np
import onnxruntime as ort
import openvino as ov
import torch

from ssd.core.detections import Detections, Image
from ssd.export.program import silenced
from ssd.models.detector import Detector
from ssd.models.importers import to_torchvision
from ssd.preprocess.host import stretch
from ssd.runtimes.openvino_core import core, signal_stack_kept
from ssd.runtimes.openvino_layers import network_nodes


@dataclass(frozen=True)
class Deployment:
    detect: Callable[[Image], Detections]
    callers: int = 1  # threads that keep it busy


class Stock:
    """torchvision's own class, with the weights and NMS settings of `detector`."""

    def __init__(self, detector: Detector, examples: Sequence[Image], folder: Path, threads: int) -> None:
        self._spec, self._examples, self._threads = detector.spec, examples, threads
        self._model, self._path = to_torchvision(detector), folder / "stock.onnx"
        example = torch.from_numpy(self._pixels(examples[0]))
        with silenced():  # the TorchScript exporter is the one that torchvision's detectors support
            torch.onnx.export(self._model, (example,), self._path, opset_version=17, dynamo=False)

    def eager(self) -> Deployment:
        @torch.inference_mode()
        def infer(pixels: np.ndarray) -> list[np.ndarray]:
            (found,) = self._model(torch.from_numpy(pixels))
            return [found[key].numpy() for key in ("boxes", "scores", "labels")]

        return self._deploy(infer)

    def onnx_runtime(self, throughput: bool) -> Deployment:
        options = ort.SessionOptions()
        options.log_severity_level = 3
        options.intra_op_num_threads = 1 if throughput else self._threads
        session = ort.InferenceSession(self._path, options, ["CPUExecutionProvider"])
        name = session.get_inputs()[0].name
        return self._deploy(lambda pixels: session.run(None, {name: pixels}), self._threads if throughput else 1)

    def openvino(self, throughput: bool, model: ov.Model | None = None, **properties: Any) -> Deployment:
        hint = {"PERFORMANCE_HINT": "THROUGHPUT" if throughput else "LATENCY"}
        compiled = core().compile_model(model or self._path, "CPU", hint | properties)
        # As in our runtime, a second request waits behind each running one, so that no stream waits for Python.
        callers = 2 * compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS") if throughput else 1
        idle: SimpleQueue[ov.InferRequest] = SimpleQueue()
        for _ in range(callers):
            idle.put(compiled.create_infer_request())

        def infer(pixels: np.ndarray) -> Sequence[np.ndarray]:
            request = idle.get()
            try:
                if not throughput:
                    return request.infer(pixels, share_inputs=True).to_tuple()
                request.start_async(pixels, share_inputs=True)
                request.wait()
                return [tensor.data.copy() for tensor in request.output_tensors]
            finally:
                idle.put(request)

        return self._deploy(infer, callers)

    def quantized(self) -> ov.Model:
        """By NNCF's defaults, with all that follows the last convolutions left in float."""
        model = core().read_model(self._path).clone()  # which drops the dangling nodes that NNCF fails on
        network = network_nodes(model, lambda node: "Convolution" in node.get_type_name())
        rest = [name for node in model.get_ops() if (name := node.get_friendly_name()) not in network]
        with silenced(), signal_stack_kept():
            return nncf.quantize(
                model,
                nncf.Dataset(self._examples, self._pixels),
                preset=nncf.QuantizationPreset.MIXED,
                subset_size=len(self._examples),
                ignored_scope=nncf.IgnoredScope(names=rest, validate=False),
            )

    def _pixels(self, image: Image) -> np.ndarray:
        planes = np.ascontiguousarray(stretch(image, self._spec).transpose(2, 0, 1))
        return np.multiply(planes, 1 / 255, dtype=np.float32)[None]

    def _deploy(self, infer: Callable[[np.ndarray], Sequence[np.ndarray]], callers: int = 1) -> Deployment:
        height, width = self._spec.input_size

        def detect(image: Image) -> Detections:
            boxes, scores, labels = infer(self._pixels(image))
            to_source = np.array([image.shape[1] / width, image.shape[0] / height] * 2, np.float32)
            return Detections(boxes * to_source, scores, labels - 1)

        return Deployment(detect, callers)
