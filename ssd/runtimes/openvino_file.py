"""Reading a model file with OpenVINO: an IR, or another tool's ONNX file."""

from pathlib import Path

import numpy as np
import openvino as ov

from ssd.errors import SsdError
from ssd.runtimes.openvino_core import all_nodes, core
from ssd.runtimes.openvino_seal import check_seal
from ssd.runtimes.signature import IO_KEY, MODEL_API_OUTPUT, OUTPUT_LAYOUTS, SPEC_KEY, ModelFile, Port
from ssd.runtimes.tensors import element_type


def read_model(path: Path) -> ov.Model:
    weights, files = path.with_suffix(".bin"), str(path)
    if path.suffix == ".xml":
        if not weights.is_file():
            raise SsdError(f"{path} needs its weights beside it, in {weights.name}")
        check_seal(path)
        files += f" or {weights.name}"
    try:
        model = core().read_model(path)
    except RuntimeError as error:
        raise SsdError(f"{files} is damaged, or is not an OpenVINO model") from error
    if is_ours(model):
        for result in model.get_results()[len(OUTPUT_LAYOUTS) :]:
            if MODEL_API_OUTPUT in result.output(0).get_names():
                model.remove_result(result)
    return model


def is_ours(model: ov.Model) -> bool:
    return SPEC_KEY in _metadata(model)


def describe(path: Path, model: ov.Model) -> ModelFile:
    quantised = any(node.get_type_name() == "FakeQuantize" for node in model.get_ops())
    return ModelFile(path, _metadata(model), _ports(model.inputs, "input"), _ports(model.outputs, "output"), quantised)


def set_iou(model: ov.Model, iou: float) -> None:
    for node in all_nodes(model):
        if node.get_type_name() == "NonMaxSuppression":
            node.input(3).replace_source_output(ov.op.Constant(np.array(iou, np.float32)).output(0))


def _metadata(model: ov.Model) -> dict[str, str]:
    """Ours, an ONNX file's (under `framework`) and Model API's."""
    stored = model.get_rt_info()
    found = {key: stored[key].astype(str) for key in (SPEC_KEY, IO_KEY) if key in stored}
    for section in ("framework", "model_info"):
        if section in stored:
            found |= {key: _text(value) for key, value in model.get_rt_info(section).astype(dict).items()}
    return found


def _text(value: object) -> str:
    return str(value.value if isinstance(value, ov.OVAny) else value)


def _ports(tensors: list[ov.Output], kind: str) -> dict[str, Port]:
    ports = {}
    for index, tensor in enumerate(tensors):
        lengths = tensor.get_partial_shape()
        if lengths.rank.is_dynamic:
            raise SsdError(f"the model's {kind} {index} has no fixed number of axes: convert it with its input's shape")
        shape = tuple(length.get_length() if length.is_static else None for length in lengths)
        name = tensor.get_any_name() if tensor.get_names() else f"{kind}{index}"
        ports[name] = element_type("openvino", tensor.get_element_type().get_type_name()), shape
    return ports
