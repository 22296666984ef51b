"""Small splits and detections, literal or random, and plain pycocotools as their oracle."""

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ssd.config.evaluation import EvaluationSettings
from ssd.core.detections import Detections
from ssd.core.structures import Split
from ssd.evaluation.analysis import analyse
from ssd.evaluation.coco import score
from ssd.evaluation.table import DetectionTable


def make_split(per_image, classes=("a", "b", "c"), image_ids=None, category_ids=None):
    """`per_image` lists each image's boxes as (label, x1, y1, x2, y2), with "crowd" or "difficult" after."""
    rows = [row for image in per_image for row in image]
    boxes = np.array([row[1:5] for row in rows], np.float64).reshape(-1, 4)
    return Split(
        name="val",
        classes=tuple(classes),
        category_ids=tuple(category_ids or range(1, len(classes) + 1)),
        paths=np.array([f"{index}.jpg".encode() for index in range(len(per_image))]),
        image_ids=np.arange(len(per_image)) + 1 if image_ids is None else image_ids,
        sizes=np.full((len(per_image), 2), 400, np.int32),
        offsets=np.cumsum([0, *map(len, per_image)]),
        boxes=boxes,
        labels=np.array([row[0] for row in rows], np.int64),
        areas=(boxes[:, 2:] - boxes[:, :2]).prod(axis=1),
        crowd=np.array(["crowd" in row for row in rows], bool),
        difficult=np.array(["difficult" in row for row in rows], bool),
    )


def make_detections(per_image):
    """`per_image` lists each image's detections as (label, x1, y1, x2, y2, score)."""
    tables = [np.array(rows, np.float32).reshape(-1, 6) for rows in per_image]
    return [Detections(table[:, 1:5], table[:, 5], table[:, 0].astype(np.int64)) for table in tables]


def random_case(seed, flags=("crowd",), image_count=8):
    """Boxes on a coarse grid and few distinct scores, so that IoUs and scores tie; some images are empty."""
    rng = np.random.default_rng(seed)

    def box():
        corner = rng.integers(0, 6, 2) * 16
        return np.concatenate([corner, corner + rng.choice([16, 32, 64, 96, 128], 2)])

    truth, found = [], []
    for _ in range(image_count):
        objects = [(rng.integers(3), *box()) for _ in range(rng.choice([0, 1, 3, 8]))]
        near = [
            (label if rng.random() < 0.8 else rng.integers(3), *(corners + rng.integers(-1, 2, 4) * 4))
            for label, *corners in objects
            for _ in range(rng.integers(4))
        ]
        stray = [(rng.integers(3), *box()) for _ in range(rng.choice([0, 2, 14]))]
        truth.append([(*row, rng.choice(flags)) if flags and rng.random() < 0.2 else row for row in objects])
        found.append([(*row, rng.integers(1, 9) / 8) for row in near + stray])
    truth[0].append((0, 0, 0, 40, 40))
    found[0].append((0, 0, 0, 40, 44, 0.5))
    image_ids = rng.permutation(image_count) * 7 + 3
    return make_split(truth, image_ids=image_ids, category_ids=(1, 13, 90)), make_detections(found)


def analysis_of(split, detections, resamples=0, seed=0):
    table = DetectionTable.stack(detections)
    return analyse(split, table, score(split, table), EvaluationSettings("hotcoco", 100, True, resamples, seed))


def coco_document(split):
    """The split as the content of a COCO annotation file."""
    return {
        "info": {},
        "images": [
            {"id": image_id, "file_name": split.path(index).name, "width": 400, "height": 400}
            for index, image_id in enumerate(split.image_ids.tolist())
        ],
        "categories": [{"id": i, "name": name} for i, name in zip(split.category_ids, split.classes, strict=True)],
        "annotations": [
            {
                "id": row + 1,
                "image_id": split.image_ids.tolist()[image],
                "category_id": split.category_ids[split.labels[row]],
                "bbox": _xywh(split.boxes[row]),
                "area": float(split.areas[row]),
                "iscrowd": int(split.crowd[row]),
            }
            for row, image in enumerate(split.box_images())
        ],
    }


def coco_results(split, detections):
    return [
        {
            "image_id": image_id,
            "category_id": split.category_ids[label],
            "bbox": _xywh(box),
            "score": float(confidence),
        }
        for image_id, found in zip(split.image_ids.tolist(), detections, strict=True)
        for box, confidence, label in zip(found.boxes, found.scores, found.labels, strict=True)
    ]


def plain_pycocotools(document, results):
    """The evaluator, run as its own documentation runs it."""
    truth = COCO()
    truth.dataset = document
    truth.createIndex()
    evaluator = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return evaluator


def as_stats(coco):
    return [-1 if value is None else value for value in coco.values()]


def _xywh(corners):
    x1, y1, x2, y2 = corners.tolist()
    return [x1, y1, x2 - x1, y2 - y1]
