"""MLPerf's and torchvision's state dicts as detectors, and the way back into torchvision's class."""

import copy
import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from msgspec import structs
from torch import Tensor, nn
from torchvision.models.detection.ssd import SSD, SSDHead

from ssd.config.model import ModelSettings
from ssd.core.class_lists import NO_CLASS, coco_classes, coco_classes_by_id, open_images_classes
from ssd.core.steps import Normalize
from ssd.errors import SsdError
from ssd.models import build_detector, make_spec
from ssd.models.detector import Detector
from ssd.models.heads import MultiboxHead
from ssd.models.references.torchvision_ssd import box_generator

log = logging.getLogger(__name__)

Tensors = dict[str, Tensor]

TORCHVISION_WEIGHTS = {
    "ssd300_vgg16": "SSD300_VGG16_Weights.COCO_V1",
    "ssdlite320": "SSDLite320_MobileNet_V3_Large_Weights.COCO_V1",
}
# Per architecture: the first level's class bias, the default boxes that share it, and the background columns.
_CLASS_BIAS = {
    "mlperf_ssd300": ("conf.0.bias", 4, 1),
    "mlperf_ssd1200": ("conf.0.bias", 4, 1),
    "mlperf_retinanet": ("head.classification_head.cls_logits.bias", 9, 0),
    "ssd300_vgg16": ("head.classification_head.module_list.0.bias", 4, 1),
    "ssdlite320": ("head.classification_head.module_list.0.1.bias", 6, 1),
}
_MLPERF_SSD_PREFIXES = {
    "model.layer1.0.": "backbone.conv1.",
    "model.layer1.1.": "backbone.bn1.",
    "model.layer1.4.": "backbone.layer1.",
    "model.layer1.5.": "backbone.layer2.",
    "model.layer2.0.": "backbone.layer3.",
    "additional_blocks.": "neck.blocks.",
}
_SSDLITE_SECOND_LEVEL = "head.classification_head.module_list.1.0.0.weight"  # 960 channels with the full tail


def import_detector(checkpoint: Any, settings: ModelSettings, classes: Sequence[str] | None = None) -> Detector:
    """`checkpoint` is a state dict, or a dict with one under `model`. The class count is read from its shapes."""
    name = settings.architecture
    if name not in _CLASS_BIAS:
        raise SsdError(f"model={name} has no published format: choose from {', '.join(_CLASS_BIAS)}")
    tensors = _state_dict(checkpoint)
    try:
        key, shapes, background = _CLASS_BIAS[name]
        count = len(tensors[key]) // shapes - background
        if name == "ssdlite320":
            full_tail = len(tensors[_SSDLITE_SECOND_LEVEL]) == 960
            settings = structs.replace(settings, options=settings.options | {"full_tail": full_tail})
        spec = make_spec(settings, _class_names(count, classes or _label_map(checkpoint)))
        detector = build_detector(structs.replace(spec, trained=True))
        # torchvision's modules rename RetinaNet's older keys as they load them.
        detector.load_state_dict(_renamed(tensors, detector))
    except KeyError as error:
        raise SsdError(f"these are not weights of {name}: they have no {error.args[0]}") from error
    except (RuntimeError, TypeError, IndexError) as error:
        raise SsdError(f"these weights do not fit {name}: {' '.join(str(error).split())[:300]}") from error
    return detector


def to_torchvision(detector: Detector) -> SSD:
    """torchvision's own class, in eval mode, with a copy of these weights and settings. Its labels start at 1.

    For `mlperf_ssd300` it is the same network under torchvision's decoding, which clips boxes and leaves the
    centres of the third level's last row and column just outside the image.
    """
    spec, nms = detector.spec, detector.spec.nms
    if spec.architecture == "mlperf_ssd300":
        extractor: nn.Module = _NamedMaps(detector.backbone, detector.neck)
    elif spec.architecture in TORCHVISION_WEIGHTS:
        extractor = detector.backbone
    else:
        raise SsdError(f"torchvision's SSD class cannot hold model={spec.architecture}")
    normalize = next(step for step in spec.preprocess if isinstance(step, Normalize))
    return SSD(
        copy.deepcopy(extractor),
        box_generator(spec),
        spec.input_size[::-1],
        len(spec.classes) + 1,
        image_mean=normalize.mean,
        image_std=normalize.std,
        head=_torchvision_head(detector.head),
        score_thresh=nms.min_score,
        nms_thresh=nms.iou,
        detections_per_img=nms.max_detections,
        topk_candidates=nms.candidates,
    ).eval()


class _NamedMaps(nn.Sequential):
    def forward(self, images: Tensor) -> Tensors:
        return {str(level): feature for level, feature in enumerate(super().forward(images))}


def _state_dict(checkpoint: Any) -> Tensors:
    tensors = checkpoint.get("model", checkpoint) if isinstance(checkpoint, Mapping) else None
    if not isinstance(tensors, Mapping) or not all(isinstance(each, Tensor) for each in tensors.values()):
        raise SsdError("expected a state dict, or a dict with one under 'model'")
    return {str(key).removeprefix("module."): tensor for key, tensor in tensors.items()}


def _label_map(checkpoint: Mapping[str, Any]) -> list[str] | None:
    """MLPerf's SSD saves {label: name}, with the background at 0."""
    names = checkpoint.get("label_map")
    return [str(names[label]) for label in sorted(names) if label] if isinstance(names, Mapping) else None


def _class_names(count: int, given: Sequence[str] | None) -> Sequence[str]:
    if count < 1:
        raise SsdError("these weights have no classes")
    if given:
        if not len(given) == len(set(given)) == count:
            raise SsdError(f"these weights need {count} distinct class names, and {len(set(given))} were given")
        return given
    # torchvision has a column for every COCO id. The unused ones are part of its softmax, so they stay.
    by_id = [f"unused-{number}" if name == NO_CLASS else name for number, name in enumerate(coco_classes_by_id())]
    for names in (coco_classes(), by_id[1:], by_id, open_images_classes()):
        if len(names) == count:
            log.info("%d classes, taken to be %s, ...; classes=[a,b] names others", count, ", ".join(names[:3]))
            return names
    log.warning("the file names no classes, so its %d are numbered; classes=[a,b] names them", count)
    return [f"class-{number}" for number in range(count)]


def _renamed(tensors: Tensors, detector: Detector) -> Tensors:
    if detector.spec.architecture == "ssd300_vgg16":
        boxes, classes = "head.regression_head.module_list", "head.classification_head.module_list"
        return _fuse_head(tensors, detector, boxes, classes, shapes_first=True)
    if detector.spec.architecture.startswith("mlperf_ssd"):
        prefix = re.compile(f"^({'|'.join(map(re.escape, _MLPERF_SSD_PREFIXES))})")
        renamed = {prefix.sub(lambda old: _MLPERF_SSD_PREFIXES[old[0]], key): each for key, each in tensors.items()}
        return _fuse_head(renamed, detector, "loc", "conf", shapes_first=False)
    return tensors


def _fuse_head(tensors: Tensors, detector: Detector, boxes: str, classes: str, shapes_first: bool) -> Tensors:
    """A channel is shape * fields + field in torchvision, as here, and field * shapes + shape in MLPerf."""

    def by_shape(tensor: Tensor, fields: int) -> Tensor:
        return tensor.unflatten(0, (-1, fields)) if shapes_first else tensor.unflatten(0, (fields, -1)).transpose(0, 1)

    fused, columns = dict(tensors), len(detector.spec.classes) + 1
    for key in detector.head.state_dict():
        suffix = key.removeprefix("predictors.")
        pair = by_shape(fused.pop(f"{boxes}.{suffix}"), 4), by_shape(fused.pop(f"{classes}.{suffix}"), columns)
        fused[f"head.{key}"] = torch.cat(pair, 1).flatten(0, 1)
    return fused


def _torchvision_head(head: nn.Module) -> SSDHead:
    if not isinstance(head, MultiboxHead):
        theirs = SSDHead([], [], 0)  # SSDLite's differs only in the branches, which are torchvision's already
        for name, branch in head.named_children():
            theirs.add_module(name, copy.deepcopy(branch))
        return theirs
    tensors = {key: each.unflatten(0, (-1, head.fields)) for key, each in head.predictors.state_dict().items()}
    weights = [each for key, each in tensors.items() if key.endswith("weight")]  # shapes x fields x channels x 3 x 3
    theirs = SSDHead([each.shape[2] for each in weights], [len(each) for each in weights], head.fields - 4)
    for branch, fields in ((theirs.regression_head, slice(4)), (theirs.classification_head, slice(4, None))):
        branch.module_list.load_state_dict({key: each[:, fields].flatten(0, 1) for key, each in tensors.items()})
    return theirs
