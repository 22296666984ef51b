"""Detectors, built from a `ModelSpec` alone."""

from collections.abc import Callable, Sequence
from typing import Any, get_type_hints

import msgspec

from ssd.config.model import ModelSettings, NmsChoices
from ssd.core.spec import ModelSpec, NmsSettings
from ssd.core.structures import Split
from ssd.errors import SsdError
from ssd.models import everyday
from ssd.models.backbones import Pretrained
from ssd.models.detector import Detector
from ssd.models.references import mlperf_ssd, retinanet, torchvision_ssd

_MIN_CANDIDATES, _MIN_DETECTIONS = 1000, 300
_CANDIDATES_PER_OBJECT = 15  # about ten default boxes learn to answer for each, and a new image may hold more objects

# A builder takes the spec, its own `options` record (checked against the annotation) and a weights request.
ARCHITECTURES: dict[str, Callable[[ModelSpec, Any, Pretrained | None], Detector]] = {
    "ssd": everyday.build,
    "mlperf_ssd300": mlperf_ssd.build_ssd300,
    "mlperf_ssd1200": mlperf_ssd.build_ssd1200,
    "mlperf_retinanet": retinanet.build,
    "ssd300_vgg16": torchvision_ssd.build_ssd300,
    "ssdlite320": torchvision_ssd.build_ssdlite,
}


def build_detector(spec: ModelSpec, pretrained: Pretrained | None = None) -> Detector:
    options = _checked_options(spec.architecture, spec.options)
    return ARCHITECTURES[spec.architecture](spec, options, pretrained).eval()


def untrained_detector(settings: ModelSettings, classes: Sequence[str]) -> Detector:
    return build_detector(make_spec(settings, classes))


def make_spec(settings: ModelSettings, classes: Sequence[str], train: Split | None = None) -> ModelSpec:
    """What `settings` leaves open is fitted to `train`, whose boxes must be clean."""
    options = _checked_options(settings.architecture, settings.options)
    if isinstance(options, everyday.EverydayOptions):
        settings = everyday.fit(settings, options, train)
    size = settings.input_size or everyday.fit_input_size(train, settings.input_scale)
    return ModelSpec(
        architecture=settings.architecture,
        options=settings.options,
        input_size=size,
        preprocess=settings.preprocess,
        classes=tuple(classes),
        nms=_fit_nms(settings.nms, train),
        synthetic=train is not None and train.synthetic,
    )


def _fit_nms(chosen: NmsChoices, train: Split | None) -> NmsSettings:
    most = train.most_objects() if train else 0
    limits: dict[str, Any] = {
        "candidates": chosen.candidates or max(_MIN_CANDIDATES, _CANDIDATES_PER_OBJECT * most),
        "max_detections": chosen.max_detections or max(_MIN_DETECTIONS, 2 * most),
    }
    return NmsSettings(**msgspec.structs.asdict(chosen) | limits)


def _checked_options(architecture: str, options: dict[str, Any]) -> Any:
    if architecture not in ARCHITECTURES:
        raise SsdError(f"unknown architecture {architecture!r}: choose from {', '.join(ARCHITECTURES)}")
    try:
        return msgspec.convert(options, get_type_hints(ARCHITECTURES[architecture])["options"])
    except msgspec.ValidationError as error:
        raise SsdError(f"model.options: {error}") from error
