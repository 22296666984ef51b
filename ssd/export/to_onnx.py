"""The ONNX target."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnxscript import opset18
from torch import Tensor
from torch.export import ExportedProgram

from ssd.config.export import FileOptions
from ssd.core.spec import NmsSettings
from ssd.export.program import STAGES, Deployed, capture, metadata, output_names, silenced
from ssd.models.detector import Detector
from ssd.system.files import write_bytes

op: Any = opset18  # its annotations are for scripted functions, and this one is traced

# Never run: it marks the place in a captured graph where `_native_nms` goes.
torch.library.define("ssd::nms", "(Tensor boxes, Tensor scores, float iou, float min_score, int limit) -> Tensor")
torch.library.register_fake("ssd::nms", lambda boxes, *_: boxes.new_empty(boxes.shape[:2]))


def suppress_natively(boxes: Tensor, scores: Tensor, labels: Tensor, classes: int, settings: NmsSettings) -> Tensor:
    """ONNX's NMS knows batches and classes, so no box is moved, which would cost float32 its precision."""
    by_class = scores[:, None]
    if classes > 1:
        by_class = by_class * (labels[:, None] == torch.arange(classes)[:, None])
    return torch.ops.ssd.nms(boxes, by_class, settings.iou, settings.min_score, settings.max_detections)


def _native_nms(boxes: Any, scores: Any, iou: float, min_score: float, limit: int) -> Any:
    thresholds = (op.Constant(value_floats=[value]) for value in (iou, min_score))
    kept = op.NonMaxSuppression(boxes, scores, op.Constant(value_ints=[limit]), *thresholds)  # row, class, box
    zeros = op.ConstantOfShape(op.Shape(boxes, end=2))
    return op.ScatterND(zeros, op.Gather(kept, [0, 2], axis=1), op.GatherND(scores, kept))


def translate(program: ExportedProgram, outputs: Sequence[str]) -> onnx.ModelProto:
    with silenced():
        translated = torch.onnx.export(
            program,
            output_names=outputs,
            opset_version=op.version,
            custom_translation_table={torch.ops.ssd.nms.default: _native_nms},
            verbose=False,
        )
    assert translated is not None
    return translated.model_proto


class _WithStages(Deployed):
    """Returns the stages too, since only an output keeps its name."""

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        pixels, mapping = self.prepare(image)
        logits, deltas = self.detector(pixels)
        return *self.finish(logits, deltas, mapping), pixels, *(() if self.options.raw else (logits, deltas))


def write(detector: Detector, path: Path, options: FileOptions) -> None:
    module = _WithStages(detector, options, suppress_natively)
    if options.fp16_weights:
        module.store_weights_in_half()
    outputs = output_names(options)
    model = translate(capture(module, options), list(dict.fromkeys([*outputs, *STAGES])))
    del model.graph.output[len(outputs) :]
    _drop_tracebacks(model.graph)
    onnx.helper.set_model_props(model, metadata(detector.spec, options))
    write_bytes(path, model.SerializeToString())


def _drop_tracebacks(graph: onnx.GraphProto) -> None:
    """They hold this machine's paths, and an export gets passed on."""
    for node in graph.node:
        del node.metadata_props[:]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _drop_tracebacks(attribute.g)


def open_stages(path: Path) -> Callable[[np.ndarray], Sequence[np.ndarray]]:
    import onnxruntime as ort

    model = onnx.load(path)
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in STAGES)
    options = ort.SessionOptions()
    options.log_severity_level = 3  # errors only
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda batch: session.run(None, {"image": batch})


def count_operations(path: Path) -> Counter[tuple[str, str]]:
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    kinds = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.output)}
    name_of = onnx.TensorProto.DataType.Name
    return Counter((node.op_type, name_of(kinds.get(node.output[0], 0)).lower()) for node in graph.node)
