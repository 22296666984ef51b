"""What other tools state about a model, in its file or beside it."""

import ast
from collections.abc import Mapping
from typing import Any

import msgspec

from ssd.config.adapter import Adapter, AdapterSettings
from ssd.config.files import read_settings
from ssd.errors import SsdError
from ssd.runtimes.signature import ModelFile

_MODEL_API_RESIZES = {
    "standard": "stretch",
    "fit_to_window": "letterbox_top_left",
    "fit_to_window_letterbox": "letterbox",
}


class _HuggingFaceConfig(msgspec.Struct):
    id2label: dict[int, str] = {}


class _Ultralytics(msgspec.Struct):
    names: dict[int, str | int] | list[str | int] = {}
    imgsz: tuple[int, int] | None = None
    description: str = ""
    task: str = "detect"


def stated(file: ModelFile, adapter: Adapter) -> AdapterSettings:
    """The settings of `adapter` that the file itself gives."""
    if not adapter.heads:
        return {}
    try:
        own = _ultralytics(file)
        names = _listed(own.names) or _model_api_labels(file.metadata)
        if adapter.name == "detr":  # any other config.json beside a file may be another model's
            names = _hugging_face_labels(file)
        image = _model_api_input(file.metadata) if adapter.name == "detection_output" else {}
    except (ValueError, SyntaxError, KeyError, msgspec.DecodeError) as error:
        raise SsdError(f"its metadata cannot be read: {error}") from error
    if own.task != "detect":
        raise SsdError(f"it is a model for the task {own.task}, and only detectors are read")
    if adapter.name == "ultralytics" and "detr" in own.description.lower():
        raise SsdError("it is an RT-DETR, whose outputs need an adapter of your own")
    if own.imgsz:
        image["size"] = own.imgsz
    return {"input": image} | ({"classes": names} if names else {})


def description(file: ModelFile) -> str:
    """Such as "Ultralytics YOLO11l model trained on coco.yaml"."""
    return _ultralytics(file).description


def _ultralytics(file: ModelFile) -> _Ultralytics:
    """An ONNX file holds Python literals. An OpenVINO folder has metadata.yaml."""
    beside = file.path.with_name("metadata.yaml")
    fields: dict[str, Any] = {}
    if "names" in file.metadata:
        fields = dict(file.metadata) | {
            key: ast.literal_eval(file.metadata[key]) for key in ("names", "imgsz") if key in file.metadata
        }
    elif file.path.suffix == ".xml" and beside.is_file():
        fields = read_settings(beside)
    return msgspec.convert(fields, _Ultralytics)


def _hugging_face_labels(file: ModelFile) -> tuple[str | int | None, ...]:
    beside = file.path.with_name("config.json")
    if not beside.is_file():
        return ()
    return _listed(msgspec.json.decode(beside.read_bytes(), type=_HuggingFaceConfig).id2label)


def _model_api_labels(metadata: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(metadata.get("labels", "").split())


def _model_api_input(metadata: Mapping[str, str]) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    if "resize_type" in metadata:
        changes["resize"] = _MODEL_API_RESIZES[metadata["resize_type"]]
    if "pad_value" in metadata:
        changes["fill"] = int(metadata["pad_value"])
    if _is_set(metadata, "embedded_processing"):  # the file does the rest
        changes["size"] = (int(metadata["orig_height"]), int(metadata["orig_width"]))
        return changes
    if _is_set(metadata, "reverse_input_channels"):
        changes["channels"] = "rgb"
    for key, field in {"mean_values": "mean", "scale_values": "std"}.items():
        if values := tuple(map(float, metadata.get(key, "").split())):
            changes[field] = values * 3 if len(values) == 1 else values
    return changes


def _is_set(metadata: Mapping[str, str], key: str) -> bool:
    return metadata.get(key, "").lower() in ("true", "yes")


def _listed(names: Mapping[int, str | int] | list[str | int]) -> tuple[str | int | None, ...]:
    if isinstance(names, list):
        return tuple(names)
    return tuple(names.get(label) for label in range(max(names, default=-1) + 1))
