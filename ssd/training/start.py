"""What a run starts from: its training images, and a new or fine-tuned detector."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch
from msgspec.structs import asdict, replace

from ssd.checkpoint import load_detector
from ssd.config.compose import compose
from ssd.config.model import ModelSettings
from ssd.config.train import LoopSettings
from ssd.errors import SsdError
from ssd.models import build_detector, make_spec
from ssd.models.backbones import Pretrained
from ssd.models.detector import Detector
from ssd.models.finetune import carry_over
from ssd.spec import ModelSpec
from ssd.structures import Split

log = logging.getLogger(__name__)


def trainable(split: Split, settings: LoopSettings) -> Split:
    """The boxes and images that this recipe learns from."""
    split = split.subset(np.flatnonzero(split.sizes.all(axis=1))).with_clean_boxes()  # size 0: no readable header
    if not settings.crowd_boxes:
        split = split.keep_boxes(~split.crowd)
    if not len(split.boxes):
        raise SsdError("the training split has no usable box; `ssd check-data` shows why")
    return split if settings.background_images else split.subset(np.flatnonzero(np.diff(split.offsets)))


def initial_detector(settings: ModelSettings, split: Split, weights: Path | None, seed: int) -> Detector:
    torch.manual_seed(seed)
    if weights is None:
        pretrained = Pretrained(settings.backbone_file) if settings.pretrained or settings.backbone_file else None
        if not pretrained and "frozen_stride" in settings.options:  # random layers are not worth keeping
            settings = replace(settings, options=settings.options | {"frozen_stride": 0})
        detector = build_detector(make_spec(settings, split.classes, split), pretrained)
    else:
        source = load_detector(weights)
        detector = build_detector(make_spec(_inherit(settings, source.spec), split.classes, split))
        log.info("%s: %s", weights, carry_over(source, detector))
    if detector.spec.architecture == "mlperf_ssd1200":
        raise SsdError("mlperf_ssd1200 is for inference only; its trainable sibling is +experiment=mlperf_ssd300")
    detector.spec = replace(detector.spec, trained=True)
    return detector


def _inherit(settings: ModelSettings, source: ModelSpec) -> ModelSettings:
    """The source's model, but for what the user has changed. Its default boxes stay: its head is tuned to them."""
    if settings.architecture not in (source.architecture, "ssd"):
        raise SsdError(f"weights holds a {source.architecture} model, but model is {settings.architecture}")
    default: ModelSettings = compose("train", [f"model={settings.architecture}"]).model
    options = dict(source.options)
    if settings.architecture == source.architecture:
        options |= _changes(settings.options, default.options)
        for key in ("backbone", "frozen_stride"):  # frozen layers have lost their BatchNorms
            if options.get(key) != source.options.get(key):
                raise SsdError(
                    f"weights has model.options.{key}={source.options[key]}, which fine-tuning cannot change"
                )
        if any(options.get(key) != source.options.get(key) for key in ("strides", "shapes_per_cell")):
            options["anchor_shapes"] = settings.options["anchor_shapes"]
    inherited = {
        "preprocess": source.preprocess,
        "nms": source.nms,
        "input_size": None if source.architecture == "ssd" else source.input_size,
    }
    own = _changes(asdict(settings), asdict(default))
    return replace(settings, **(inherited | own | {"architecture": source.architecture, "options": options}))


def _changes(values: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value != defaults.get(key)}
