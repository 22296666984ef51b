"""What a run starts from: its training images, and a new or fine-tuned detector."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from ssd.checkpoint import load_detector, packed_spec
from ssd.config.model import ModelSettings
from ssd.config.train import LoopSettings, Recipe, TrainConfig
from ssd.core.spec import ModelSpec
from ssd.core.structures import Split
from ssd.errors import SsdError
from ssd.models import DEFAULT_ARCHITECTURE, architecture_named, build_detector, make_spec
from ssd.models.backbones import Pretrained
from ssd.models.detector import Detector
from ssd.models.finetune import carry_over
from ssd.pretrained import shipped
from ssd.training.schedule import Schedule

log = logging.getLogger(__name__)


def trainable(split: Split, settings: LoopSettings) -> Split:
    """The boxes and images that this recipe learns from."""
    split = split.subset(np.flatnonzero(split.sizes.all(axis=1))).with_clean_boxes()  # size 0: no readable header
    if not settings.crowd_boxes:
        split = split.keep_boxes(~split.crowd)
    if not len(split.boxes):
        raise SsdError("the training split has no usable box; `ssd check-data` shows why")
    return split if settings.background_images else split.subset(np.flatnonzero(np.diff(split.offsets)))


def initial_spec(settings: ModelSettings, split: Split, source: ModelSpec | None = None) -> ModelSpec:
    """The spec of the model that a run would train. `source` is that of `weights`."""
    architecture = architecture_named(source.architecture if source else settings.architecture)
    if source:
        if settings.architecture not in (source.architecture, DEFAULT_ARCHITECTURE):
            raise SsdError(f"weights holds a {source.architecture} model, but model is {settings.architecture}")
        settings = architecture.inherit(settings, source)
    elif file := _shipped_start(settings):
        settings = architecture.from_shipped(settings, packed_spec(file)) or settings
    elif not (settings.pretrained or settings.backbone_file):
        settings = architecture.from_scratch(settings)
    return make_spec(settings, split.classes, split)


def initial_detector(settings: ModelSettings, split: Split, weights: Path | None, seed: int) -> Detector:
    torch.manual_seed(seed)
    file = weights or _shipped_start(settings)
    source = load_detector(file) if file else None
    spec = initial_spec(settings, split, source.spec if source and weights else None)
    if experiment := architecture_named(spec.architecture).train_instead:
        raise SsdError(f"{spec.architecture} is for inference only; its trainable sibling is +experiment={experiment}")
    if file and source:
        detector = build_detector(spec)
        origin = weights or f"Starting from the pretrained detector {file.stem}"
        log.info("%s: %s", origin, carry_over(source, detector))
        if source.spec.tile and not spec.tile:
            log.info("It was trained on tiles, and this run is not: model.tile=%d keeps them", source.spec.tile)
    else:
        request = Pretrained(settings.backbone_file, settings.borrowed_from)
        detector = build_detector(spec, request if settings.pretrained or settings.backbone_file else None)
    inherited = source.spec.data if source else None  # what it has seen, this model has seen too
    detector.spec = replace(detector.spec, trained=True, data=inherited or detector.spec.data)
    return detector


def recipe_of(config: TrainConfig) -> Recipe:
    """The recipe with the backbone's rate settled. It is held back only where the backbone has been trained."""
    if config.optimizer.backbone_lr_factor is not None:
        return config
    if config.weights or _shipped_start(config.model):
        factor = 0.4
    elif config.model.backbone:  # nothing says whether the user's own has been
        factor = 1.0
    elif config.model.pretrained or config.model.backbone_file:
        factor = 0.2
    else:
        factor = 1.0
    return replace(config, optimizer=replace(config.optimizer, backbone_lr_factor=factor))


def resumed_recipe(recipe: Recipe, images: int, training: Mapping[str, Any]) -> Recipe:
    """The recipe at the batch size that the run began with, whatever the number of ranks is now."""
    # Version 0.1 stored none, and chose as for one rank.
    batch_size = training.get("batch_size") or Schedule.for_images(images, recipe.train, recipe.schedule).batch_size
    return replace(recipe, train=replace(recipe.train, batch_size=batch_size))


def _shipped_start(settings: ModelSettings) -> Path | None:
    if settings.pretrained is not True or settings.backbone_file or settings.backbone:
        return None
    architecture = architecture_named(settings.architecture)
    return next((file for file in shipped() if architecture.from_shipped(settings, packed_spec(file))), None)
