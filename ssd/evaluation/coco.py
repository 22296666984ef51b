"""COCO's 12 numbers and per-class AP, from hotcoco or from pycocotools, the reference."""

import contextlib
import io
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ssd.core.detections import Detections
from ssd.core.structures import Split
from ssd.evaluation.table import DetectionTable, to_xywh

Engine = Literal["hotcoco", "pycocotools"]

COCO_LIMIT = 100
_GROUP_DETECTIONS = 250_000


@dataclass(frozen=True, eq=False)
class Scores:
    """Fractions. None stands for a size range or a class that has no box to find."""

    coco: dict[str, float | None]
    per_class: dict[str, float | None]  # AP by class name
    precision: np.ndarray  # 10 IoU thresholds x 101 recall levels x K classes; -1 for a class with no box


@dataclass(frozen=True, eq=False)
class _Truth:
    images: np.ndarray
    labels: np.ndarray
    boxes: np.ndarray  # (x, y, width, height)
    areas: np.ndarray
    crowd: np.ndarray


def score(
    split: Split,
    detections: Sequence[Detections] | DetectionTable,
    engine: Engine = "hotcoco",
    max_detections: int | None = None,
) -> Scores:
    """Score one `Detections` per image, whose labels index `split.classes`.

    `max_detections` is for each class in each image, as `detection_limit` says. AR100 is the recall at that limit.
    """
    if not isinstance(detections, DetectionTable):
        if len(detections) != len(split):
            raise ValueError(f"got detections for {len(detections)} images, and the split has {len(split)}")
        detections = DetectionTable.stack(detections)
    max_detections = detection_limit(split, max_detections)
    # The engines never see the data set's own ids: 0, repeats and strings each break one of them.
    image_numbers = image_ranks(split) + 1
    build = {"hotcoco": _hotcoco, "pycocotools": _pycocotools}[engine]
    split = scorable(split)
    precision, recall = [], []
    for labels in _class_groups(detections, len(split.classes)):
        own = split.keep_boxes((split.labels >= labels.start) & (split.labels < labels.stop))
        found = detections[np.flatnonzero((detections.labels >= labels.start) & (detections.labels < labels.stop))]
        with contextlib.redirect_stdout(io.StringIO()):
            evaluator = build(_truth(own, found), found, image_numbers, labels)
            evaluator.params.maxDets = [1, min(10, max_detections), max_detections]
            evaluator.evaluate()
            evaluator.accumulate()
        precision.append(evaluator.eval["precision"][..., -1].copy())
        recall.append(evaluator.eval["recall"])
        del evaluator
    return _summarise(np.concatenate(precision, axis=2), np.concatenate(recall, axis=1), split.classes)


def detection_limit(split: Split, given: int | None) -> int:
    """By default COCO's 100, or where an image has more objects of a class, twice their number in whole hundreds."""
    if given:
        return given
    most = split.most_objects(of_one_class=True)
    return COCO_LIMIT if most <= COCO_LIMIT else math.ceil(2 * most / COCO_LIMIT) * COCO_LIMIT


def image_ranks(split: Split) -> np.ndarray:
    """Each image's place in the order of ids, by which pycocotools breaks ties between equal scores."""
    ids = split.image_ids.tolist()
    return np.argsort(sorted(range(len(ids)), key=lambda index: (isinstance(ids[index], str), ids[index])))


def scorable(split: Split) -> Split:
    """Without non-finite boxes, whose IoU of NaN would pass every threshold."""
    return split.keep_boxes(np.isfinite(split.boxes).all(axis=1))


def _class_groups(found: DetectionTable, class_count: int) -> list[range]:
    """Classes are scored independently, so the engine, which is heavy on memory, gets a few at a time."""
    group = np.bincount(found.labels, minlength=class_count).cumsum() // _GROUP_DETECTIONS
    bounds = [*np.flatnonzero(np.diff(group, prepend=-1)).tolist(), class_count]
    return [range(start, stop) for start, stop in itertools.pairwise(bounds)]


def _truth(split: Split, found: DetectionTable) -> _Truth:
    """The boxes as the engines take them.

    VOC ignores every detection that overlaps a difficult box, by plain IoU. To the engines that is
    a box outside all size ranges, given once for each detection that could claim it.
    """
    images = split.box_images()
    copies = np.ones(len(images), np.int64)
    if split.difficult.any():
        claims = np.sort(found.images * len(split.classes) + found.labels)
        keys = (images * len(split.classes) + split.labels)[split.difficult]
        copies[split.difficult] = claims.searchsorted(keys, "right") - claims.searchsorted(keys, "left")
    columns = (
        images,
        split.labels,
        to_xywh(split.boxes),
        np.where(split.difficult, -1, split.areas),
        split.crowd,
    )
    return _Truth(*(column.repeat(copies, axis=0) for column in columns))


def _index(image_count: int, labels: range) -> dict[str, list[dict[str, Any]]]:
    return {
        "images": [{"id": number + 1, "width": 1, "height": 1} for number in range(image_count)],
        "categories": [{"id": label + 1, "name": str(label)} for label in labels],
    }


def _hotcoco(truth: _Truth, found: DetectionTable, image_numbers: np.ndarray, labels: range) -> Any:
    from hotcoco import COCO, COCOeval

    index = _index(len(image_numbers), labels)
    annotations = COCO.from_arrays(
        index["images"],
        index["categories"],
        image_numbers[truth.images],
        truth.labels + 1,
        truth.boxes,
        area=truth.areas,
        iscrowd=truth.crowd,
    )
    rows = np.column_stack([image_numbers[found.images], found.boxes, found.scores, found.labels + 1])
    return COCOeval(annotations, annotations.load_res(rows), "bbox")


def _pycocotools(truth: _Truth, found: DetectionTable, image_numbers: np.ndarray, labels: range) -> Any:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def collect(boxes: _Truth | DetectionTable, **columns: np.ndarray) -> COCO:
        # Built directly, since `loadRes` fails on an empty list.
        columns |= {
            "id": np.arange(len(boxes.labels)) + 1,
            "image_id": image_numbers[boxes.images],
            "category_id": boxes.labels + 1,
            "bbox": boxes.boxes,
        }
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        coco = COCO()
        coco.dataset = _index(len(image_numbers), labels)
        coco.dataset["annotations"] = [dict(zip(columns, row, strict=True)) for row in rows]
        coco.createIndex()
        return coco

    return COCOeval(
        collect(truth, area=truth.areas, iscrowd=truth.crowd),
        collect(found, area=found.boxes[:, 2] * found.boxes[:, 3], score=found.scores),
        "bbox",
    )


def _summarise(precision: np.ndarray, recall: np.ndarray, classes: Sequence[str]) -> Scores:
    """From the raw arrays, since pycocotools' own summary gives -1 for any limit but 100.

    precision: IoU x recall level x class x size range. recall: IoU x class x size range x limit.
    """
    sizes = list(enumerate("sml", start=1))  # range 0 is all sizes
    cells = {
        "AP": precision[..., 0],
        "AP50": precision[0, ..., 0],
        "AP75": precision[5, ..., 0],
        **{f"AP{size}": precision[..., index] for index, size in sizes},
        **{f"AR{limit}": recall[..., 0, index] for index, limit in enumerate((1, 10, 100))},
        **{f"AR{size}": recall[..., index, -1] for index, size in sizes},
    }
    curves = precision[..., 0].copy()
    return Scores(
        coco={name: defined_mean(values) for name, values in cells.items()},
        per_class={name: defined_mean(curves[..., label]) for label, name in enumerate(classes)},
        precision=curves,
    )


def defined_mean(values: np.ndarray) -> float | None:
    """The mean of the cells that are not COCO's -1, if there are any."""
    defined = values[values > -1]
    return float(defined.mean()) if defined.size else None
