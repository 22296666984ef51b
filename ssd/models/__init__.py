"""Detectors, built from a `ModelSpec` alone."""

from collections.abc import Sequence
from typing import Any

import msgspec

from ssd.config.model import ModelSettings, NmsChoices
from ssd.core.spec import ModelSpec, NmsSettings, TrainingData
from ssd.core.steps import parse_steps
from ssd.core.structures import Split
from ssd.errors import SsdError
from ssd.models import everyday
from ssd.models.architecture import Architecture
from ssd.models.backbones import Pretrained
from ssd.models.detector import Detector
from ssd.models.references import mlperf_ssd, retinanet, torchvision_ssd

_MIN_CANDIDATES, _MIN_DETECTIONS = 1000, 300
_CANDIDATES_PER_OBJECT = 15  # about ten default boxes learn to answer for each, and a new image may hold more objects

DEFAULT_ARCHITECTURE = "ssd"
ARCHITECTURES: dict[str, Architecture] = {
    "ssd": everyday.Everyday(everyday.build),
    "mlperf_ssd300": Architecture(mlperf_ssd.build_ssd300),
    "mlperf_ssd1200": Architecture(mlperf_ssd.build_ssd1200, train_instead="mlperf_ssd300"),
    "mlperf_retinanet": Architecture(retinanet.build),
    "ssd300_vgg16": Architecture(torchvision_ssd.build_ssd300),
    "ssdlite320": Architecture(torchvision_ssd.build_ssdlite),
}


def architecture_named(name: str) -> Architecture:
    if name not in ARCHITECTURES:
        raise SsdError(f"unknown architecture {name!r}: choose from {', '.join(ARCHITECTURES)}")
    return ARCHITECTURES[name]


def build_detector(spec: ModelSpec, pretrained: Pretrained | None = None) -> Detector:
    architecture = architecture_named(spec.architecture)
    return architecture.builder(spec, architecture.options(spec.options), pretrained).eval()


def untrained_detector(settings: ModelSettings, classes: Sequence[str]) -> Detector:
    return build_detector(make_spec(settings, classes))


def make_spec(settings: ModelSettings, classes: Sequence[str], train: Split | None = None) -> ModelSpec:
    """What `settings` leaves open is fitted to `train`, whose boxes must be clean."""
    settings = architecture_named(settings.architecture).fit(settings, train)
    assert settings.input_size is not None
    return ModelSpec(
        architecture=settings.architecture,
        options=settings.options,
        input_size=settings.input_size,
        preprocess=parse_steps(settings.preprocess),
        classes=tuple(classes),
        nms=_fit_nms(settings.nms, train),
        synthetic=train is not None and train.synthetic,
        bit_depth=train.decoding.bit_depth if train else None,
        tile=None if settings.tile == "auto" else settings.tile,
        data=TrainingData(),  # it has seen nothing yet
    )


def _fit_nms(chosen: NmsChoices, train: Split | None) -> NmsSettings:
    most = train.most_objects() if train else 0
    limits: dict[str, Any] = {
        "candidates": chosen.candidates or max(_MIN_CANDIDATES, _CANDIDATES_PER_OBJECT * most),
        "max_detections": chosen.max_detections or max(_MIN_DETECTIONS, 2 * most),
    }
    return NmsSettings(**msgspec.structs.asdict(chosen) | limits)
