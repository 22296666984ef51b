"""`torch.export` programs."""

from pathlib import Path

import torch
import torchvision  # noqa: F401 (it registers the NMS operator)
from torch.export.passes import move_to_device_pass

from ssd.config.runtime import Loading
from ssd.errors import SsdError
from ssd.runtimes.pt2_archive import vetted_archive
from ssd.runtimes.signature import IO_KEY, SPEC_KEY, Port, read_signature
from ssd.runtimes.tensors import element_type
from ssd.runtimes.torch_runtime import ModuleRuntime, configure_torch
from ssd.system import hardware


def load(path: Path, loading: Loading) -> ModuleRuntime:
    settings, nms = loading.settings, loading.nms
    configure_torch(settings, loading.throughput)
    device = hardware.pick_device(settings.device)
    if settings.precision not in ("auto", "fp32"):
        raise SsdError(f"{path} runs in fp32, as it was exported; for {settings.precision}, give its checkpoint")
    if device.type == "mps":
        raise SsdError(f"{path} does its NMS in float64, which mps lacks: give its checkpoint")
    archive, metadata = vetted_archive(path), {SPEC_KEY: "", IO_KEY: ""}
    try:
        program = torch.export.load(archive, extra_files=metadata)
    except Exception as error:  # its deserialiser raises many kinds
        raise SsdError(
            f"torch {torch.__version__} cannot load {path}: it is damaged, or from another version"
        ) from error
    values = {node.name: node.meta.get("val") for node in program.graph.nodes}
    sides = program.graph_signature.user_inputs, program.graph_signature.user_outputs
    signature = read_signature(path, metadata, *([_port(values[name]) for name in names] for names in sides))
    if nms.iou is not None:
        _set_iou(program, nms.iou)
    if device.type != "cpu":
        program = move_to_device_pass(program, device)
    return ModuleRuntime(program.module(), signature, device, "fp32", settings.batch_size)


def _set_iou(program: torch.export.ExportedProgram, iou: float) -> None:
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.find_nodes(op="call_function", target=torch.ops.torchvision.nms.default):
                node.update_arg(2, iou)
            module.recompile()


def _port(value: torch.Tensor) -> Port:
    shape = tuple(length if isinstance(length, int) else None for length in value.shape)
    return element_type("torch", str(value.dtype)), shape
