"""One small set of labels, and writers that save it in each layout."""

import json
import zlib
from pathlib import Path

import msgspec
import numpy as np
import PIL.Image
import yaml

from ssd.config.commands import CONFIG_DIR
from ssd.config.data import DataSettings
from ssd.data.dataset import open_dataset

SIZE = (64, 32)
CLASSES = ("cat", "dog")
TRAIN = {
    "a": [("cat", 8, 4, 24, 12), ("dog", 0, 0, 64, 32)],
    "b": [("dog", 16, 8, 48, 28)],
    "c": [],
}
VAL = {"d": [("dog", 2, 6, 30, 20), ("cat", 32, 2, 60, 30)]}


def opened(root, **values):
    """`val__images=...` stands for `data.val.images=...`."""
    settings = yaml.safe_load((CONFIG_DIR / "data/default.yaml").read_text()) | {
        "root": root if root is None or isinstance(root, list) else [root]
    }
    for key, value in values.items():
        split, _, field = key.rpartition("__")
        (settings[split] if split else settings)[field] = value
    return open_dataset(msgspec.convert(settings, DataSettings, dec_hook=lambda _, path: Path(path)))


def labels_of(split):
    """In the form of `TRAIN`."""
    return {
        split.path(index).stem: [
            (split.classes[label], *box)
            for label, box in zip(split.labels[split.rows(index)], split.boxes[split.rows(index)].tolist(), strict=True)
        ]
        for index in range(len(split))
    }


def kinds(problems):
    return sorted((problem.kind, Path(problem.file).name) for problem in problems)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def write_images(folder, stems, suffix=".jpg", size=SIZE):
    """Noise that differs from path to path."""
    for stem in stems:
        path = folder / f"{stem}{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng(zlib.crc32(bytes(path)))
        PIL.Image.fromarray(rng.integers(0, 256, (size[1], size[0], 3), dtype=np.uint8)).save(path)


def coco_document(labels, categories=None, file_name="{}.jpg"):
    categories = categories or {"cat": 1, "dog": 2}
    objects = [(number, *box) for number, boxes in enumerate(labels.values(), 1) for box in boxes]
    return {
        "images": [
            {"id": number, "file_name": file_name.format(stem), "width": SIZE[0], "height": SIZE[1]}
            for number, stem in enumerate(labels, 1)
        ],
        "annotations": [
            {"id": row, "image_id": image, "category_id": categories[name], "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for row, (image, name, x1, y1, x2, y2) in enumerate(objects, 1)
        ],
        "categories": [{"id": key, "name": name} for name, key in categories.items()],
    }


def write_json(path, document):
    return write(path, json.dumps(document, ensure_ascii=False))


def write_coco(path, images, labels, **options):
    write_images(images, labels)
    return write_json(path, coco_document(labels, **options))


def voc_object(name, *corners, extra=""):
    tags = "".join(f"<{t}>{v}</{t}>" for t, v in zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True))
    return f"<object><name>{name}</name>{extra}<bndbox>{tags}</bndbox></object>\n"


def voc_document(file_name, objects, size=SIZE):
    frame = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>\n<filename>{file_name}</filename>{frame}\n{objects}</annotation>\n"


def write_voc(annotations, images, labels):
    write_images(images, labels)
    for stem, boxes in labels.items():
        write(annotations / f"{stem}.xml", voc_document(f"{stem}.jpg", "".join(voc_object(*b) for b in boxes)))


def write_yolo(folder, images, labels):
    write_images(images, labels)
    width, height = SIZE
    for stem, boxes in labels.items():
        rows = [
            (CLASSES.index(name), (x1 + x2) / 2 / width, (y1 + y2) / 2 / height, (x2 - x1) / width, (y2 - y1) / height)
            for name, x1, y1, x2, y2 in boxes
        ]
        write(folder / f"{stem}.txt", "".join(" ".join(map(str, row)) + "\n" for row in rows))


def coco_2017(root, train=TRAIN, val=VAL):
    for name, labels in (("train2017", train), ("val2017", val)):
        write_coco(root / f"annotations/instances_{name}.json", root / name, labels)
        write_json(root / f"annotations/captions_{name}.json", {"images": [], "annotations": []})
    return root


def pascal_voc(root, train=TRAIN, val=VAL):
    write_voc(root / "Annotations", root / "JPEGImages", train | val)
    for name, stems in (("train", train), ("val", val), ("trainval", train | val), ("cat_train", ["a  1"])):
        write(root / f"ImageSets/Main/{name}.txt", "".join(f"{stem}\n" for stem in stems))
    return root


def ultralytics(root, train=TRAIN, val=VAL):
    for name, labels in (("train", train), ("val", val)):
        write_yolo(root / "labels" / name, root / "images" / name, labels)
    write(root / "data.yaml", "train: images/train\nval: images/val\nnames:\n  0: cat\n  1: dog\n")
    return root


LAYOUTS = [coco_2017, pascal_voc, ultralytics]
