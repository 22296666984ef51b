"""The OpenVINO target. The network is converted apart from the frame around it, so INT8 and fp16 touch only it."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import openvino as ov
import torch
from openvino import _offline_transformations as passes
from openvino import opset13
from torch import Tensor, nn
from torch.export import Dim

from ssd.config.export import FileOptions
from ssd.errors import SsdError
from ssd.export.float32 import keep_in_float32
from ssd.export.model_api import describe_for_model_api
from ssd.export.program import STAGES, Deployed, capture, metadata, output_names, silenced
from ssd.export.to_onnx import suppress_natively, translate
from ssd.models.detector import Detector
from ssd.runtimes.openvino_core import FLOAT32, all_nodes, core
from ssd.runtimes.openvino_seal import seal

_LAST_RELEASE_YEAR = 2026  # later ones drop the only mark by which Python can keep a node in float32


class _Frame(Deployed):
    """Everything but the network, whose input is a result and whose outputs are arguments."""

    def forward(self, image: Tensor, logits: Tensor, deltas: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        pixels, mapping = self.prepare(image)
        return pixels, *(() if self.options.raw else self.finish(logits, deltas, mapping))


class Converted:
    """A detector's two parts, which can be saved with a changed network."""

    def __init__(self, detector: Detector, options: FileOptions) -> None:
        if int(ov.__version__.partition(".")[0]) > _LAST_RELEASE_YEAR:
            raise SsdError("this OpenVINO can run exports but not write them: pip install 'openvino<2027'")
        self.spec, self.options = detector.spec, options
        module = _Frame(detector, options, suppress_natively)
        pixels = torch.zeros(2, 3, *self.spec.input_size)
        self.network = _convert_network(module.detector, pixels)
        # Through ONNX, which has the NMS operation and the branches that OpenVINO's torch reader lacks.
        program = capture(module, options, *(raw[0] for raw in module.detector(pixels[:1])))
        frame = translate(program, ["pixels", *([] if options.raw else output_names(options))])
        self._frame = core().read_model(frame.SerializeToString(), b"")
        passes.apply_moc_transformations(self._frame, cf=True)
        _hold_branch_results(self._frame)
        for node in all_nodes(self._frame):
            keep_in_float32(node)

    def save(self, path: Path, int8_network: ov.Model | None = None) -> None:
        network = (int8_network or self.network).clone()
        # Transposes constant MatMul weights, also through a FakeQuantize, and relaxes hard-coded Reshapes.
        passes.apply_moc_transformations(network, cf=False, smart_reshape=True)
        if int8_network:
            passes.compress_quantize_weights_transformation(network)
        elif self.options.fp16_weights:
            passes.compress_model_transformation(network)
        model = self._join(network)
        for key, text in metadata(self.spec, self.options, int8=int8_network is not None).items():
            model.set_rt_info(text, key)
        if self.options.model_api:
            describe_for_model_api(model, self.spec)
        try:
            ov.save_model(model, path, compress_to_fp16=False)
        except RuntimeError as error:
            raise SsdError(f"cannot write {path}: is the disk full?") from error
        seal(path)

    def _join(self, network: ov.Model) -> ov.Model:
        frame = self._frame.clone()
        image, *holes = frame.get_parameters()
        pixels, *detections = (result.input_value(0) for result in frame.get_results())
        raw = [result.input_value(0) for result in network.get_results()]
        for hole, source in zip([*network.get_parameters(), *holes], [pixels, *raw], strict=True):
            for reader in hole.output(0).get_target_inputs():
                reader.replace_source_output(source)
        _quantise_before_transposing(pixels)
        model = ov.Model(detections or raw, [image], "ssd")
        names = ["image", *STAGES, *output_names(self.options)]
        for tensor, name in zip([image.output(0), pixels, *raw, *model.outputs], names, strict=True):
            tensor.get_tensor().set_names({name})
        image.set_layout(ov.Layout(self.options.layout))
        return model


def _convert_network(detector: nn.Module, pixels: Tensor) -> ov.Model:
    """For any batch size. A layer's name starts with its module's, so that a profile shows where it is."""
    with silenced():
        program = torch.export.export(detector, (pixels,), dynamic_shapes=[{0: Dim.DYNAMIC}])
        network = ov.convert_model(program, input=[-1, *pixels.shape[1:]])
    stacks = {node.name: node.meta.get("nn_module_stack") for node in program.graph.nodes}
    for layer in network.get_ops():
        if stack := stacks.get(layer.friendly_name.partition("/")[0]):
            module, _ = list(stack.values())[-1]
            layer.friendly_name = f"{module}/{layer.friendly_name}"
    return network


def _quantise_before_transposing(pixels: ov.Output) -> None:
    """Repeat an INT8 network's first quantiser where the pixels are still lines, fused with their normalisation.

    OpenVINO then drops the original. With that one alone, a bf16 CPU spends a tenth of its time on transposing.
    """
    nodes = (reader.get_node() for reader in pixels.get_target_inputs())
    quantiser, *others = (node for node in nodes if node.get_type_name() != "Result")  # the frame's own output
    if others or quantiser.get_type_name() != "FakeQuantize":
        return
    limits = quantiser.input_values()[1:]
    if any(math.prod(limit.shape) > 1 for limit in limits):
        return
    lines, first = pixels, None
    while lines.get_node().get_type_name() in ("Transpose", "Reshape"):
        first, lines = lines.get_node(), lines.get_node().input_value(0)
    if first is not None:
        scalars = (np.float32(limit.get_node().get_data().item()) for limit in limits)
        early = opset13.fake_quantize(lines, *scalars, quantiser.get_attributes()["levels"])
        keep_in_float32(early)
        first.input(0).replace_source_output(early.output(0))


def _hold_branch_results(model: ov.Model) -> None:
    """Pass each result of an If through a slice of the whole batch, which folds away at a static shape.

    At a new shape, OpenVINO's CPU plugin can reallocate such a result before it is read, and then computes on
    garbage. It keeps a tensor whose reader has a shape that depends on data, as this slice has.
    """
    zero, one = np.array([0]), np.array([1])
    batch = opset13.gather(opset13.shape_of(model.get_parameters()[0]), zero, 0)
    for result in (each for node in model.get_ops() if node.get_type_name() == "If" for each in node.outputs()):
        readers = result.get_target_inputs()
        held = opset13.slice(result, zero, batch, one, zero)
        for reader in readers:
            reader.replace_source_output(held.output(0))


def write(detector: Detector, path: Path, options: FileOptions) -> None:
    Converted(detector, options).save(path)


def open_stages(path: Path) -> Callable[[np.ndarray], Sequence[np.ndarray]]:
    """The pixels come from a model of their own. As an output, they would change how INT8 rounds its input."""
    pixels, *raw = STAGES
    front, whole = core().read_model(path), core().read_model(path)
    front = ov.Model(front.add_outputs(pixels), front.get_parameters())
    for node in front.get_ops():
        if node.get_type_name() == "FakeQuantize":  # it belongs to the network, and clips to the calibrated range
            node.output(0).replace(node.input_value(0))
    whole.add_outputs(raw)
    to_pixels, to_raw = (core().compile_model(model, "CPU", FLOAT32) for model in (front, whole))

    def stages(batch: np.ndarray) -> list[np.ndarray]:
        outputs = to_raw(batch)
        return [to_pixels(batch)[0], *(outputs[name] for name in raw)]

    return stages


def count_operations(path: Path) -> Counter[tuple[str, str]]:
    """As the CPU runs them, which is where a layer left in float shows."""
    nodes = core().compile_model(path, "CPU", FLOAT32).get_runtime_model().get_ops()
    described = (node.get_rt_info() for node in nodes)
    return Counter((info["layerType"].astype(str), info["runtimePrecision"].astype(str)) for info in described)
