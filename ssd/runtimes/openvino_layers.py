"""Layer times from OpenVINO's counters."""

from collections.abc import Callable, Sequence
from typing import Any

import openvino as ov

from ssd.runtimes.layers import Layer, precision_name


def time_layers(compiled: ov.CompiledModel, inputs: Sequence[Any]) -> list[Layer]:
    """`compiled` has PERF_COUNT on. The first of `inputs` only warms it up."""
    request = compiled.create_infer_request()
    request.infer(inputs[0])
    cold = {entry.node_name: _milliseconds(entry) for entry in request.profiling_info}
    for each in inputs[1:]:
        request.infer(each)
    precisions = {
        node.get_friendly_name(): node.get_rt_info()["runtimePrecision"].astype(str)
        for node in compiled.get_runtime_model().get_ops()
    }
    layers = []
    for entry in request.profiling_info:
        if entry.status == entry.Status.EXECUTED:
            total = _milliseconds(entry) * len(inputs)  # a counter is a running mean
            warm = max(total - cold.get(entry.node_name, 0), 0) / (len(inputs) - 1)
            precision = precision_name(precisions.get(entry.node_name, ""))
            layers.append(Layer(entry.node_name, entry.node_type, warm, precision, entry.exec_type))
    return layers


def network_nodes(model: ov.Model, is_convolution: Callable[[ov.Node], bool]) -> set[str]:
    """The names of the convolutions and of all that they depend on. The rest is postprocessing."""
    names: set[str] = set()
    for node in reversed(model.get_ordered_ops()):
        if node.get_friendly_name() in names or is_convolution(node):
            sources = (source.get_node() for source in node.input_values())
            names.update(member.get_friendly_name() for member in (node, *sources))
    return names


def _milliseconds(entry: ov.ProfilingInfo) -> float:
    return 1000 * entry.real_time.total_seconds()
