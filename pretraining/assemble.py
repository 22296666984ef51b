"""Join VOC's and COCO's photos into one COCO-layout folder with COCO's 80 classes.

    python pretraining/assemble.py OUTPUT --voc VOC2007 --teacher-labels labels.jsonl \\
        --coco-labels LABELS --coco-photos TRAIN2014 VAL2017

VOC's labellers marked 20 classes. The rest would be taught as background, so the teacher's boxes are added wherever
VOC has none. Those annotations carry `"model_labelled": true`.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import torch
from torchvision.ops import box_iou, nms
from tqdm import tqdm

from ssd.config.compose import compose
from ssd.core.class_lists import coco_classes
from ssd.data.dataset import open_dataset

COCO_NAMES = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}
MIN_TEACHER_SCORE = 0.75
MAX_TEACHER_IOU = 0.4  # with one of VOC's boxes; more is the same object
MAX_SIDE, QUALITY = 448, 65  # as WebP, the whole set is then under 200 MB
HELD_OUT = 250  # photos from the end of the last COCO folder


class Photo(NamedTuple):
    path: Path
    boxes: np.ndarray  # G x 4, corners as fractions of the photo
    names: list[str]
    by_people: int  # the boxes after this many are the teacher's


def voc_photos(root: Path, teacher_labels: Path) -> Iterator[Photo]:
    split = open_dataset(compose("check_data", values={"data.root": root}).data).split("all").with_clean_boxes()
    taught = {record["file"]: record for record in map(json.loads, teacher_labels.read_text().splitlines())}
    for index in range(len(split)):
        own, record = torch.tensor(split.boxes[split.rows(index)]).float(), taught[split.path(index).name]
        names = [split.classes[label] for label in split.labels[split.rows(index)]]
        boxes, scores = torch.tensor(record["boxes"]).view(-1, 4), torch.tensor(record["scores"])
        is_new = (scores >= MIN_TEACHER_SCORE) & (box_iou(boxes, own).amax(dim=1) <= MAX_TEACHER_IOU)
        added = [row for row in nms(boxes, scores, 0.6).tolist() if is_new[row]]
        yield Photo(
            split.path(index),
            (torch.cat([own, boxes[added]]).numpy() / np.tile(split.sizes[index], 2)).clip(0, 1),
            [COCO_NAMES.get(name, name) for name in names] + [record["names"][row] for row in added],
            len(own),
        )


def coco_photos(folder: Path, labels: Path) -> Iterator[Photo]:
    """`labels` has a file in YOLO's form for each photo with objects, named by its 12-digit id."""
    classes = coco_classes()
    for path in sorted(folder.rglob("*.jpg"), key=lambda path: path.name):
        label_file = labels / f"{path.stem[-12:]}.txt"
        if label_file.exists():
            rows = np.loadtxt(label_file, ndmin=2)
            centres, sizes = rows[:, 1:3], rows[:, 3:5]
            boxes = np.hstack([centres - sizes / 2, centres + sizes / 2]).clip(0, 1)
            yield Photo(path, boxes, [classes[int(label)] for label in rows[:, 0]], len(rows))


def write_split(photos: list[Photo], folder: Path) -> None:
    ids = {name: number for number, name in enumerate(coco_classes(), 1)}
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    folder.mkdir(parents=True, exist_ok=True)
    for number, photo in enumerate(tqdm(photos, folder.name), 1):
        copy = folder / f"{photo.path.stem}.webp"
        width, height = write_small_copy(photo.path, copy)
        images.append({"id": number, "file_name": copy.name, "width": width, "height": height})
        for row, (corners, name) in enumerate(
            zip(photo.boxes * [width, height, width, height], photo.names, strict=True)
        ):
            box = np.concatenate([corners[:2], corners[2:] - corners[:2]]).round(2).tolist()
            origin = {"model_labelled": True} if row >= photo.by_people else {}
            annotations.append({"image_id": number, "category_id": ids[name], "bbox": box, **origin})
    categories = [{"id": number, "name": name} for name, number in ids.items()]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "_annotations.coco.json").write_text(json.dumps(document))


def write_small_copy(source: Path, copy: Path) -> tuple[int, int]:
    """Returns its (width, height). One from an earlier run is kept."""
    if not copy.exists():
        image = PIL.Image.open(source).convert("RGB")
        image.thumbnail((MAX_SIDE, MAX_SIDE), PIL.Image.Resampling.LANCZOS)
        image.save(copy, quality=QUALITY)
    return PIL.Image.open(copy).size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path)
    for name in ("--voc", "--teacher-labels", "--coco-labels"):
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("--coco-photos", type=Path, nargs="+", required=True)
    arguments = parser.parse_args()
    photos = list(voc_photos(arguments.voc, arguments.teacher_labels))
    for folder in arguments.coco_photos:
        photos += coco_photos(folder, arguments.coco_labels)
    write_split(photos[:-HELD_OUT], arguments.output / "train")
    write_split(photos[-HELD_OUT:], arguments.output / "valid")


if __name__ == "__main__":
    main()
