"""`ssd import-checkpoint`."""

import argparse
import logging
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from ssd.checkpoint import read_tensors, save_detector
from ssd.config.import_checkpoint import ImportCheckpointConfig
from ssd.config.model import ModelSettings
from ssd.errors import SsdError
from ssd.models.detector import Detector
from ssd.models.importers import TORCHVISION_WEIGHTS, import_detector
from ssd.models.references.pretrained import download
from ssd.system.files import new_output_dir

log = logging.getLogger(__name__)


def run(config: ImportCheckpointConfig) -> Path:
    """Returns the new checkpoint."""
    assert config.source
    detector = read_published(config.source, config.model, config.classes)
    path = new_output_dir(config.output_dir, "import") / "model.pt"
    save_detector(path, detector)
    log.info("wrote %s: %s with %d classes", path, detector.spec.architecture, len(detector.spec.classes))
    return path


def read_published(source: Path, model: ModelSettings, classes: Sequence[str] | None = None) -> Detector:
    checkpoint = _read(source, model.architecture)
    try:
        return import_detector(checkpoint, model, classes)
    except SsdError as error:
        raise SsdError(f"{source}: {error}") from error


def _read(source: Path, architecture: str) -> Any:
    if str(source) == "COCO_V1":
        if architecture not in TORCHVISION_WEIGHTS:
            raise SsdError(f"torchvision has COCO_V1 weights only for {' and '.join(TORCHVISION_WEIGHTS)}")
        return download(TORCHVISION_WEIGHTS[architecture], "source")
    try:
        # MLPerf's RetinaNet saves its flags in a Namespace, which only holds values.
        with torch.serialization.safe_globals([argparse.Namespace]):
            return read_tensors(source)
    except SsdError as error:
        if isinstance(error.__cause__, pickle.UnpicklingError):
            raise SsdError(f"{error}. For a whole pickled module, docs/models.md gives a conversion") from error
        raise
