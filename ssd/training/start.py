"""What a run starts from: its training images, and a new or fine-tuned detector."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch
from msgspec.structs import asdict, replace

from ssd.checkpoint import load_detector, packed_spec
from ssd.config.compose import compose
from ssd.config.model import ModelSettings, NmsChoices
from ssd.config.train import LoopSettings, Recipe, TrainConfig
from ssd.core.spec import ModelSpec
from ssd.core.structures import Split
from ssd.errors import SsdError
from ssd.models import build_detector, make_spec
from ssd.models.backbones import Pretrained
from ssd.models.detector import Detector
from ssd.models.finetune import carry_over
from ssd.pretrained import shipped

log = logging.getLogger(__name__)

_BACKBONE_OPTIONS = ("backbone", "frozen_stride")  # frozen layers have lost their BatchNorms
_LEVEL_OPTIONS = ("strides", "shapes_per_cell")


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
    if weights:
        source = load_detector(weights)
        detector = build_detector(make_spec(_inherit(settings, source.spec), split.classes, split))
        log.info("%s: %s", weights, carry_over(source, detector))
    elif file := _shipped_start(settings):
        source = load_detector(file)
        detector = build_detector(make_spec(_with_default_boxes_of(source.spec, settings), split.classes, split))
        log.info("Starting from the pretrained detector %s: %s", file.stem, carry_over(source, detector))
    else:
        pretrained = Pretrained(settings.backbone_file) if settings.pretrained or settings.backbone_file else None
        if not pretrained and "frozen_stride" in settings.options:  # random layers are not worth keeping
            settings = replace(settings, options=settings.options | {"frozen_stride": 0})
        detector = build_detector(make_spec(settings, split.classes, split), pretrained)
    if detector.spec.architecture == "mlperf_ssd1200":
        raise SsdError("mlperf_ssd1200 is for inference only; its trainable sibling is +experiment=mlperf_ssd300")
    detector.spec = replace(detector.spec, trained=True)
    return detector


def recipe_of(config: TrainConfig) -> Recipe:
    """With the backbone's rate settled: it is held back only where it has learnt something worth keeping."""
    if config.optimizer.backbone_lr_factor is not None:
        return config
    if config.weights or _shipped_start(config.model):
        factor = 0.4
    elif config.model.pretrained or config.model.backbone_file:
        factor = 0.2
    else:
        factor = 1.0
    return replace(config, optimizer=replace(config.optimizer, backbone_lr_factor=factor))


def _shipped_start(settings: ModelSettings) -> Path | None:
    """The shipped detector whose backbone is the one asked for."""
    if settings.pretrained is not True or settings.backbone_file:
        return None
    for file in shipped():
        spec = packed_spec(file)
        if spec.architecture == settings.architecture and _agree(spec.options, settings.options, _BACKBONE_OPTIONS):
            return file
    return None


def _with_default_boxes_of(source: ModelSpec, settings: ModelSettings) -> ModelSettings:
    if settings.options["anchor_shapes"] or not _agree(source.options, settings.options, _LEVEL_OPTIONS):
        return settings
    return replace(settings, options=settings.options | {"anchor_shapes": source.options["anchor_shapes"]})


def _agree(first: dict[str, Any], second: dict[str, Any], keys: tuple[str, ...]) -> bool:
    return all(first.get(key) == second.get(key) for key in keys)


def _inherit(settings: ModelSettings, source: ModelSpec) -> ModelSettings:
    """The source's model, but for what the user has changed. Its default boxes stay: its head is tuned to them."""
    if settings.architecture not in (source.architecture, "ssd"):
        raise SsdError(f"weights holds a {source.architecture} model, but model is {settings.architecture}")
    default: ModelSettings = compose("train", [f"model={settings.architecture}"]).model
    options = dict(source.options)
    if settings.architecture == source.architecture:
        options |= _changes(settings.options, default.options)
        for key in _BACKBONE_OPTIONS:
            if options.get(key) != source.options.get(key):
                raise SsdError(
                    f"weights has model.options.{key}={source.options[key]}, which fine-tuning cannot change"
                )
        if not _agree(options, source.options, _LEVEL_OPTIONS):
            options["anchor_shapes"] = settings.options["anchor_shapes"]
    nms = NmsChoices(**asdict(source.nms))
    inherited = {"preprocess": source.preprocess, "nms": nms, "input_size": source.input_size}
    if source.architecture == "ssd":  # these follow the new data
        inherited |= {"nms": replace(nms, candidates=None, max_detections=None), "input_size": None}
    own = _changes(asdict(settings), asdict(default))
    return replace(settings, **(inherited | own | {"architecture": source.architecture, "options": options}))


def _changes(values: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value != defaults.get(key)}
