"""An export cut in three, for devices that want static shapes and have no float32: Intel's NPU and GPU.

The device gets the network alone. Preprocessing, decoding and NMS stay on the CPU, where they are exact.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import openvino as ov
from openvino import opset13

from ssd.runtimes.openvino_core import FLOAT32, core
from ssd.runtimes.signature import RAW_OUTPUT_LAYOUTS

Request = Callable[[list[np.ndarray]], list[np.ndarray]]  # the file's inputs to its outputs, for one thread at a time


class Parts(NamedTuple):
    """Compiled for one shape of batch."""

    before: ov.CompiledModel  # image to pixels
    network: ov.CompiledModel  # pixels to logits and deltas
    after: ov.CompiledModel  # those and the image, whose size places the boxes, to the file's outputs

    def new_request(self) -> Request:
        before, network, after = (part.create_infer_request() for part in self)

        def run(inputs: list[np.ndarray]) -> list[np.ndarray]:
            pixels = before.infer(inputs, share_outputs=True).to_tuple()
            raw = network.infer(pixels, share_outputs=True).to_tuple()
            return list(after.infer((*raw, *inputs)).to_tuple())

        return run


def network_of(model: ov.Model, batch_size: int) -> ov.Model:
    model = model.clone()
    pixels = _cut(model, "pixels")
    network = ov.Model([_tensor(model, name) for name in RAW_OUTPUT_LAYOUTS], [pixels])
    network.reshape([batch_size, *pixels.get_partial_shape()[1:].to_shape()])
    return network


def around(network: ov.CompiledModel, model: ov.Model) -> Parts:
    front, back = model.clone(), model.clone()
    before = ov.Model([_tensor(front, "pixels")], front.get_parameters())
    raw = [_cut(back, name) for name in RAW_OUTPUT_LAYOUTS]
    after = ov.Model(back.get_results(), [*raw, *back.get_parameters()])
    return Parts(core().compile_model(before, "CPU", FLOAT32), network, core().compile_model(after, "CPU", FLOAT32))


def _tensor(model: ov.Model, name: str) -> ov.Output:
    nodes = (node for node in model.get_ops() if node.get_type_name() != "Result")
    return next(output for node in nodes for output in node.outputs() if name in output.get_names())


def _cut(model: ov.Model, name: str) -> ov.op.Parameter:
    """Feed the readers of a named tensor from a new input instead."""
    tensor = _tensor(model, name)
    parameter = opset13.parameter(tensor.get_partial_shape(), tensor.get_element_type())
    for reader in tensor.get_target_inputs():
        reader.replace_source_output(parameter.output(0))
    return parameter
