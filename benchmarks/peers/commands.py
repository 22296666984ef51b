"""Whole commands, each timed as a new process: scoring, loading annotations, and starting up."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from benchmarks.peers.frame import Contest, Context, run_python, run_ssd
from ssd.errors import SsdError
from ssd.system.files import read_result

# Like COCO's.
_CLASSES, _BOXES_PER_IMAGE, _POLYGON_POINTS, _DETECTIONS_PER_IMAGE = 80, 7.3, 24, 100
_SIZE = np.array([640, 480])

_PYCOCOTOOLS_SCORE = """
import sys
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
truth = COCO(sys.argv[1])
evaluator = COCOeval(truth, truth.loadRes(sys.argv[2]), "bbox")
evaluator.evaluate(); evaluator.accumulate(); evaluator.summarize()
print(evaluator.stats[0])
"""
_PYCOCOTOOLS_LOAD = "import sys; from pycocotools.coco import COCO; print(len(COCO(sys.argv[1]).anns))"
_OUR_LOAD = """
import pathlib, sys
from ssd.data.layouts.coco_file import read_coco
print(len(read_coco(pathlib.Path(sys.argv[1])).boxes))
"""
# Linux only. getrusage will not do: a child's figure starts at its parent's, which has just built the whole file.
_PRINT_STATUS = """
import os
if os.path.exists("/proc/self/status"): print(open("/proc/self/status").read())
"""


def scoring(context: Context) -> Iterator[Contest]:
    count, rng = context.sizes["scoring_images"], np.random.default_rng(0)
    truth, found = context.scratch / "annotations.json", context.scratch / "detections.json"
    _write_detections(found, *_write_annotations(truth, count, rng), count, rng)
    facts: dict[str, float] = {}

    def ours(_: int) -> float:
        folder = context.new_folder()
        seconds = run_ssd("evaluate", f"detections={found}", f"annotations={truth}", f"output_dir={folder}")
        facts["AP, ours"] = read_result(folder / "metrics.json")["coco"]["AP"]
        return seconds

    def theirs(_: int) -> float:
        seconds, output = run_python("-c", _PYCOCOTOOLS_SCORE, truth, found)
        facts["AP, pycocotools"] = float(output.split()[-1])
        _require_equal(facts)
        return seconds

    title = f"COCO scoring of {count:,} generated images"
    yield Contest(title, "s", {"evaluate.py": ours}, {"pycocotools": theirs}, target=50, facts=facts, rounds=3)


def annotations(context: Context) -> Iterator[Contest]:
    count, path = context.sizes["annotation_images"], context.scratch / "annotations.json"
    _write_annotations(path, count, np.random.default_rng(0))
    boxes: dict[str, float] = {}
    facts: dict[str, float] = {}

    def load(name: str, program: str) -> float:
        seconds, output = run_python("-c", program + _PRINT_STATUS, path)
        boxes[f"boxes, {name}"] = int(re.findall(r"^\d+$", output, re.MULTILINE)[0])
        _require_equal(boxes)
        facts.update(boxes)
        if peak := re.search(r"VmHWM:\s*(\d+) kB", output):
            facts[f"peak MB, {name}"] = round(int(peak[1]) * 1024 / 1e6)
        return seconds

    yield Contest(
        f"Loading generated annotations of {count:,} images",
        "s",
        {"read_coco": lambda _: load("ours", _OUR_LOAD)},
        {"pycocotools": lambda _: load("pycocotools", _PYCOCOTOOLS_LOAD)},
        target=2,
        facts=facts,
        rounds=3,
    )


def startup(context: Context) -> Iterator[Contest]:
    yield Contest("train --help", "s", {"ours": lambda _: run_ssd("train", "--help")}, {}, target=1)
    yield Contest("A config error", "s", {"ours": lambda _: run_ssd("train", "+lrr=1", status=1)}, {}, target=1)


def _require_equal(facts: dict[str, float]) -> None:
    if max(facts.values()) - min(facts.values()) > 1e-6:
        raise SsdError(f"the two sides disagree: {facts}")


def _random_boxes(count: int, rng: np.random.Generator) -> np.ndarray:
    sizes = np.exp(rng.uniform(np.log(8), np.log(400), (count, 1))) * rng.uniform(0.6, 1.1, (count, 2))
    return np.hstack([rng.random((count, 2)) * (_SIZE - sizes), sizes])


def _write_annotations(path: Path, images: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each box's image, category and (x, y, width, height). Polygons are most of a real file's bytes."""
    count = round(images * _BOXES_PER_IMAGE)
    owners, boxes = np.sort(rng.integers(1, images + 1, count)), _random_boxes(count, rng).round(2)
    categories = (owners + rng.integers(3, size=count)) % _CLASSES + 1  # an image shows few classes
    polygons = [msgspec.Raw(msgspec.json.encode([points])) for points in _polygons(rng)]
    rows = zip(owners.tolist(), categories.tolist(), boxes.tolist(), strict=True)
    document: dict[str, Any] = {
        "info": {},
        "images": [{"id": key, "file_name": f"{key}.jpg", "width": 640, "height": 480} for key in range(1, images + 1)],
        "categories": [{"id": key, "name": f"class-{key}"} for key in range(1, _CLASSES + 1)],
        "annotations": [
            {"id": key, "image_id": owner, "category_id": category, "bbox": box, "area": round(box[2] * box[3], 4)}
            | {"iscrowd": int(key % 100 == 0), "segmentation": polygons[key % len(polygons)]}
            for key, (owner, category, box) in enumerate(rows, start=1)
        ],
    }
    path.write_bytes(msgspec.json.encode(document))
    return owners, categories, boxes


def _polygons(rng: np.random.Generator) -> list[list[float]]:
    return rng.uniform(0, _SIZE.min(), (100, 2 * _POLYGON_POINTS)).round(2).tolist()


def _write_detections(
    path: Path, owners: np.ndarray, categories: np.ndarray, boxes: np.ndarray, images: int, rng: np.random.Generator
) -> None:
    """A near miss or a hit for each object, and false alarms of lower score for the rest."""
    alarms = images * _DETECTIONS_PER_IMAGE - len(boxes)
    jittered = boxes + rng.normal(0, 0.06, boxes.shape) * np.tile(boxes[:, 2:], 2)
    columns = {
        "image_id": np.concatenate([owners, np.arange(alarms) % images + 1]),
        "category_id": np.concatenate([categories, rng.integers(1, _CLASSES + 1, alarms)]),
        "bbox": np.concatenate([jittered, _random_boxes(alarms, rng)]).round(2),
        "score": np.concatenate([rng.uniform(0.2, 1, len(boxes)), rng.uniform(0.01, 0.4, alarms)]).round(5),
    }
    order = columns["image_id"].argsort(kind="stable")
    rows = zip(*(column[order].tolist() for column in columns.values()), strict=True)
    path.write_bytes(msgspec.json.encode([dict(zip(columns, row, strict=True)) for row in rows]))
