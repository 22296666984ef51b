"""Converting a checkpoint for the runtime that is to be measured."""

import logging
from pathlib import Path

from ssd.config.runtime import RuntimeSettings
from ssd.core.structures import Split
from ssd.data.dataset import Dataset
from ssd.data.for_model import calibration_split
from ssd.errors import SsdError

log = logging.getLogger(__name__)


def convert_checkpoint(
    checkpoint: Path, wanted: RuntimeSettings, dataset: Dataset, scored: Split, folder: Path
) -> Path:
    """The file to run: the checkpoint itself for torch, or else a new one in `folder`.

    Unlike `ssd export`, this verifies nothing and never trades INT8's speed for accuracy.
    """
    int8 = wanted.precision == "int8"
    if int8 and wanted.runtime not in ("auto", "openvino"):
        raise SsdError(f"INT8 runs on openvino, not {wanted.runtime}")
    if wanted.runtime == "onnxruntime":
        from ssd.runtimes.onnx_runtime import pick_device as pick_provider

        pick_provider(wanted.device)
        path = folder / "model.onnx"
    elif wanted.runtime == "openvino" or int8:
        from ssd.runtimes.openvino_runtime import pick_device

        pick_device(wanted.device)
        path = folder / ("model_int8.xml" if int8 else "model.xml")
    else:
        return checkpoint

    from ssd.checkpoint import load_detector
    from ssd.export.convert import write_int8, write_model

    detector = load_detector(checkpoint)
    log.info("Converting %s to %s", checkpoint.name, path.name)
    if int8:
        write_int8(detector, calibration_split(dataset, detector.spec, scored) or scored, path)
    else:
        write_model(detector, path)
    return path
