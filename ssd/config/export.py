from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from ssd.config.data import DataSettings
from ssd.core.code import Code
from ssd.core.spec import Count, Fraction, Record


class ExportType(StrEnum):
    OPENVINO = "openvino"
    ONNX = "onnx"
    TORCH = "torch"  # a `torch.export` program

    @property
    def suffix(self) -> str:
        return {"openvino": ".xml", "onnx": ".onnx", "torch": ".pt2"}[self]


class FileOptions(Record, frozen=True, kw_only=True):
    """What shapes an exported file."""

    bgr: bool = False
    layout: Literal["NHWC", "NCHW"] = "NHWC"
    shape: tuple[Count, Count, Count] | None = None
    fp16_weights: bool = False
    raw: bool = False
    model_api: bool = False

    def __post_init__(self) -> None:
        if self.model_api and (self.raw or self.layout != "NHWC"):
            raise ValueError("model_api needs detections and an NHWC input")


class ExportSettings(FileOptions, frozen=True, kw_only=True):
    targets: Annotated[tuple[ExportType, ...], Meta(min_length=1)]
    int8: bool
    preprocess: tuple[dict[str, Any], ...] | None
    score_images: Count
    min_int8_ratio: Fraction
    calibration_images: Count
    tuning_images: Count


class ExportConfig(Record, frozen=True):
    """Export a checkpoint to OpenVINO, OpenVINO INT8, ONNX and torch, and verify each file.

    python scripts/export.py weights=checkpoints/best.pt data.root=DIR
    python scripts/export.py weights=checkpoints/best.pt data.root=DIR export.targets=[onnx] export.bgr=true
    """

    weights: Path | None
    backbone: Code | None
    iou: Fraction | None
    max_detections: Count | None
    agnostic: bool | None
    output_dir: Path | None
    data: DataSettings
    export: ExportSettings

    def __post_init__(self) -> None:
        if self.weights is None:
            raise ValueError("give weights=FILE, a checkpoint")
