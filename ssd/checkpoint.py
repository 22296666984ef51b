"""Checkpoints: tensors and plain data, from which a detector is rebuilt with nothing else."""

import io
import pickle
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import torch

from ssd.core.spec import ModelSpec, TrainingData
from ssd.errors import SsdError
from ssd.models import build_detector
from ssd.models.detector import Detector
from ssd.system.files import FORMAT_VERSION, check_format_version, replacing, write_bytes


def save_detector(
    path: Path, detector: Detector, training: dict[str, Any] | None = None, keep_as: Path | None = None
) -> None:
    """Write atomically. `training` is the state that a resumed run needs; the old file becomes `keep_as`."""
    checkpoint = {
        "format_version": FORMAT_VERSION,
        "spec": detector.spec.to_json(),
        "weights": {name: tensor.cpu() for name, tensor in detector.state_dict().items()},
        "training": training,
    }
    # Through memory, since torch's own writer reports a full disk as an unexplained RuntimeError.
    buffer = io.BytesIO()
    torch.save(checkpoint, buffer)
    with replacing(path) as scratch:
        scratch.write_bytes(buffer.getbuffer())
        if keep_as and path.exists():
            path.replace(keep_as)


def pack_detector(path: Path, detector: Detector) -> None:
    """Write safetensors, with kernels in fp16. BatchNorm's variances would underflow there, so vectors stay fp32."""
    tensors = {name: each.half() if each.ndim > 1 else each for name, each in detector.state_dict().items()}
    contiguous = {name: each.cpu().contiguous() for name, each in tensors.items()}
    write_bytes(path, safetensors.torch.save(contiguous, {"spec": detector.spec.to_json()}))


def load_detector(path: Path) -> Detector:
    if path.suffix == ".safetensors":
        spec = packed_spec(path)
        return detector_from({"spec": spec.to_json(), "weights": safetensors.torch.load_file(path)}, path)
    return detector_from(read_checkpoint(path), path)


def packed_spec(path: Path) -> ModelSpec:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
    except (OSError, safetensors.SafetensorError) as error:
        raise SsdError(f"cannot read {path}: {error}") from error
    if "spec" not in metadata:
        raise SsdError(f"{path} is not an ssd-suite detector; a backbone's weights go in model.backbone_file")
    spec = ModelSpec.from_json(metadata["spec"], path)
    if '"bit_depth"' in metadata["spec"]:
        return spec
    # The shipped detectors store neither, and have seen none of the user's images, nor any of 16 bits.
    return msgspec.structs.replace(spec, data=TrainingData(), bit_depth=None)


def detector_from(checkpoint: dict[str, Any], source: Path) -> Detector:
    detector = build_detector(ModelSpec.from_json(checkpoint["spec"], source))
    try:
        detector.load_state_dict(checkpoint["weights"])
    except RuntimeError as error:
        reason = " ".join(str(error).split())[:300]
        raise SsdError(f"the weights in {source} do not fit its own settings: {reason}") from error
    return detector


def read_checkpoint(path: Path) -> dict[str, Any]:
    checkpoint = read_tensors(path)
    if not isinstance(checkpoint, dict) or "format_version" not in checkpoint:
        raise SsdError(f"{path} is not an ssd-suite checkpoint; `ssd import-checkpoint` converts published ones")
    check_format_version(checkpoint["format_version"], path)
    if not (isinstance(checkpoint.get("spec"), str) and isinstance(checkpoint.get("weights"), dict)):
        raise SsdError(f"{path} is damaged: it lacks its settings or its weights")
    return checkpoint


def read_tensors(path: Path) -> Any:
    """Any torch file that holds only tensors and plain data. There is no fallback to full unpickling."""
    if not path.is_file():
        raise SsdError(f"no such file: {path}")
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise SsdError(f"{path} is refused: it holds something other than tensors and plain data") from error
    except Exception as error:  # what a damaged archive raises depends on where it is cut
        raise SsdError(f"{path} is truncated or damaged{_offer_previous(path)}") from error


def _offer_previous(path: Path) -> str:
    previous = path.with_name("previous.pt")
    if path.name == "last.pt" and previous.exists():
        return f"; delete it, and the run resumes from {previous}"
    return ""
