"""`accuracy.txt`, by MLCommons' own scoring script."""

import re
import tempfile
from pathlib import Path

import msgspec
import numpy as np

from ssd.benchmark.accuracy_log import AccuracyLog
from ssd.core.structures import Split
from ssd.errors import SsdError
from ssd.submission.checkout import SCORER, Checkout
from ssd.system.files import write_bytes


def official_score(checkout: Checkout, split: Split, accuracy_log: Path) -> tuple[float, str]:
    """(AP, what the script printed). `split` is in LoadGen's order."""
    if not any(map(len, AccuracyLog(split).read(accuracy_log))):
        raise SsdError("the model detected nothing in any image, so there is no accuracy to submit")
    with tempfile.TemporaryDirectory() as scratch:
        write_bytes(Path(scratch, "annotations", "instances_val2017.json"), _as_coco(split))
        arguments = "--mlperf-accuracy-file", str(accuracy_log.absolute()), "--coco-dir", "."
        succeeded, text = checkout.run(SCORER, *arguments, cwd=Path(scratch))
    score = re.search(r"^mAP=([\d.]+)%", text, re.MULTILINE)
    if not (succeeded and score):
        raise SsdError(f"MLCommons' {Path(SCORER).name} cannot score {accuracy_log}: {text.strip().splitlines()[-1]}")
    return float(score[1]) / 100, text


def _as_coco(split: Split) -> bytes:
    """COCO has no `difficult`, so such a box is a crowd: neither is a miss."""
    ids = AccuracyLog(split).category_ids
    columns = {
        "id": np.arange(1, len(split.boxes) + 1),
        "image_id": split.box_images(),
        "category_id": ids[split.labels],
        "bbox": np.hstack([split.boxes[:, :2], split.boxes[:, 2:] - split.boxes[:, :2]]),
        "area": split.areas,
        "iscrowd": (split.crowd | split.difficult).astype(int),
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    images = enumerate(split.sizes.tolist())
    document = {
        "info": {},
        "images": [
            {"id": index, "file_name": "", "width": width, "height": height} for index, (width, height) in images
        ],
        "categories": [{"id": key, "name": name} for key, name in zip(ids.tolist(), split.classes, strict=True)],
        "annotations": [dict(zip(columns, row, strict=True)) for row in rows],
    }
    return msgspec.json.encode(document)
