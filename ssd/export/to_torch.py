"""The torch target: a `torch.export` program that needs only torch and torchvision."""

import io
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, fx
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import free_symbols

from ssd.config.export import FileOptions
from ssd.core.spec import NmsSettings
from ssd.export.program import Deployed, capture, metadata
from ssd.models.detector import Detector
from ssd.models.postprocess import suppress_at_once
from ssd.system.files import write_bytes


def _suppress_by_row(boxes: Tensor, scores: Tensor, labels: Tensor, classes: int, settings: NmsSettings) -> Tensor:
    """A loop inside the graph, as one call would cost the square of the batch size."""

    def more(row: Tensor, _: Tensor) -> Tensor:
        return (row < scores.shape[0]).all()

    def next_row(row: Tensor, result: Tensor) -> tuple[Tensor, Tensor]:
        kept = suppress_at_once(boxes[row], scores[row], labels[row], classes, settings)
        return row + 1, result.index_copy(0, row, kept)

    return torch.while_loop(more, next_row, (labels.new_zeros(1), scores.new_zeros(scores.shape)))[1]


def write(detector: Detector, path: Path, options: FileOptions) -> None:
    module = Deployed(detector, options, _suppress_by_row)
    if options.fp16_weights:
        module.store_weights_in_half()
    program = capture(module, options)
    program.example_inputs = None  # they would be stored as a pickle
    _drop_size_assumptions(program)
    _drop_tracebacks(program)
    archive = io.BytesIO()  # torch's own writer aborts the process on a full disk
    torch.export.save(program, archive, extra_files=metadata(detector.spec, options))
    write_bytes(path, archive.getbuffer())


def _drop_tracebacks(program: ExportedProgram) -> None:
    """They hold this machine's paths, and an export gets passed on."""
    for module in program.graph_module.modules():
        if not isinstance(module, fx.GraphModule):
            continue
        for node in module.graph.nodes:
            for key in ("stack_trace", "from_node"):
                node.meta.pop(key, None)


def _drop_size_assumptions(program: ExportedProgram) -> None:
    """Tracing assumes that NMS keeps two boxes, and would assert it when the program runs.

    It also leaves the ranges of sizes that it later resolved, and loading would warn about each.
    """
    modules = [module for module in program.graph_module.modules() if isinstance(module, fx.GraphModule)]
    for module in modules:
        for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten._assert_scalar.default):
            module.graph.erase_node(node)
        module.graph.eliminate_dead_code()
        module.recompile()
    values = [node.meta.get("val") for module in modules for node in module.graph.nodes]
    used = free_symbols([value for value in values if isinstance(value, Tensor | torch.SymInt)])
    for symbol in set(program.range_constraints) - set(used):
        del program.range_constraints[symbol]


def open_stages(path: Path) -> Callable[[np.ndarray], Sequence[np.ndarray]]:
    """The stages are the tensors that cross the detector's boundary, in the order of their first use."""
    module = torch.export.load(path).module()
    crossing = dict.fromkeys(
        source
        for node in module.graph.nodes
        for source in node.all_input_nodes
        if source.op == "call_function" and _is_tensor(source) and _in_detector(source) != _in_detector(node)
    )

    module.graph.output_node().args = (tuple(crossing),)
    module.graph.set_codegen(fx.graph.CodeGen())  # which returns them as they are
    module.recompile()
    return lambda batch: [stage.detach().numpy() for stage in module(torch.from_numpy(batch))]


def _is_tensor(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), Tensor)


def _in_detector(node: fx.Node) -> bool:
    return node.op != "output" and any(name == "detector" for name, _ in node.meta.get("nn_module_stack", {}).values())


def count_operations(path: Path) -> Counter[tuple[str, str]]:
    nodes = torch.export.load(path).graph.nodes
    return Counter(
        (node.target.__name__.partition(".")[0], str(node.meta["val"].dtype).removeprefix("torch."))
        for node in nodes
        if node.op == "call_function" and _is_tensor(node)
    )
