"""`dataset/`: detections as labels for people to correct, laid out as CVAT and Label Studio import them."""

import io
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import msgspec
import numpy as np
import PIL.Image
import yaml

from ssd.core.detections import Detections
from ssd.data.tree import MODEL_LABELLED
from ssd.prediction.pictures import Picture
from ssd.prediction.sources import as_text
from ssd.system.tables import to_csv

_IMAGE_FOLDERS = {"coco": "images/default", "yolo": "images", "voc": "JPEGImages"}


class _Item(NamedTuple):
    name: str  # of the image file
    width: int
    height: int
    found: Detections
    doubt: float
    origin: str


class DatasetWriter:
    def __init__(self, folder: Path, format: str, classes: Sequence[str], model: str) -> None:
        self._folder, self._format, self._classes = folder, format, classes
        self._notice = f"Model-labelled by {model}. No person has checked these labels."
        self._images = folder / _IMAGE_FOLDERS[format]
        self._images.mkdir(parents=True)
        self._items: list[_Item] = []
        self._stems: set[str] = set()

    @property
    def has_images(self) -> bool:
        return bool(self._items)

    def add(self, picture: Picture, found: Detections, doubt: float) -> None:
        """An image is copied, so that no labelling tool can change the original. A frame is saved as JPEG."""
        assert picture.source
        source, (height, width) = picture.source, picture.pixels.shape[:2]
        if picture.frame is None:
            name = self._new_stem(source.name.with_suffix("")) + source.name.suffix
            shutil.copyfile(source.location, self._images / name)
        else:
            name = self._new_stem(f"{source.name}_frame_{picture.frame:06}") + ".jpg"
            encoded = io.BytesIO()
            PIL.Image.fromarray(found.image).save(encoded, "JPEG", quality=95)
            (self._images / name).write_bytes(encoded.getbuffer())
        bare = Detections(found.boxes.astype(float).round(2), found.scores, found.labels, found.classes)
        self._items.append(_Item(name, width, height, bare, doubt, source.shown))

    def finish(self) -> None:
        """Write the labels, with the images that the model was least sure of first."""
        items = sorted(self._items, key=lambda item: -item.doubt)
        {"coco": self._write_coco, "yolo": self._write_yolo, "voc": self._write_voc}[self._format](items)
        rows = [
            {"image": item.name, "doubt": round(item.doubt, 3), "detections": len(item.found), "source": item.origin}
            for item in items
        ]
        self._write("review.csv", to_csv(rows))
        self._write(MODEL_LABELLED, f"{self._notice} Delete this file once they are corrected.\n")

    def _write_coco(self, items: list[_Item]) -> None:
        rows = ((number, record) for number, item in enumerate(items, 1) for record in item.found.records())
        annotations = []
        for key, (image_id, record) in enumerate(rows, 1):
            left, top, right, bottom = record["box"]
            size = round(right - left, 2), round(bottom - top, 2)
            place = {"bbox": [left, top, *size], "area": round(size[0] * size[1], 2), "iscrowd": 0, "segmentation": []}
            ids = {"id": key, "image_id": image_id, "category_id": record["label"] + 1}
            annotations.append(ids | place | {"score": record["score"]})
        document = {
            "info": {"description": self._notice},
            "licenses": [],
            "categories": [{"id": key, "name": name, "supercategory": ""} for key, name in enumerate(self._classes, 1)],
            "images": [
                {"id": key, "file_name": item.name, "width": item.width, "height": item.height}
                for key, item in enumerate(items, 1)
            ],
            "annotations": annotations,
        }
        self._write("annotations/instances_default.json", msgspec.json.encode(document).decode())

    def _write_yolo(self, items: list[_Item]) -> None:
        for item in items:
            low, high = np.hsplit(item.found.boxes / ([item.width, item.height] * 2), 2)
            rows = zip(item.found.labels, np.hstack([(low + high) / 2, high - low]), strict=True)
            lines = (f"{label} {' '.join(f'{value:.7f}' for value in box)}\n" for label, box in rows)
            self._write(f"labels/{Path(item.name).stem}.txt", "".join(lines))
        description = {"path": ".", "train": "train.txt", "names": dict(enumerate(self._classes))}
        self._write(
            "data.yaml", f"# {self._notice}\n{yaml.safe_dump(description, allow_unicode=True, sort_keys=False)}"
        )
        self._write("train.txt", "".join(f"./images/{item.name}\n" for item in items))
        self._write("classes.txt", "".join(f"{name}\n" for name in self._classes))

    def _write_voc(self, items: list[_Item]) -> None:
        for item in items:
            root = Element("annotation")
            _add_texts(root, filename=item.name)
            _add_texts(SubElement(root, "source"), annotation=self._notice)
            _add_texts(SubElement(root, "size"), width=item.width, height=item.height, depth=3)
            for record in item.found.records():
                element = SubElement(root, "object")
                _add_texts(element, name=record["name"], difficult=0)
                corners = dict(zip(("xmin", "ymin", "xmax", "ymax"), record["box"], strict=True))
                _add_texts(SubElement(element, "bndbox"), **corners)
            indent(root)
            self._write(f"Annotations/{Path(item.name).stem}.xml", tostring(root, "unicode") + "\n")
        self._write("ImageSets/Main/default.txt", "".join(f"{Path(item.name).stem}\n" for item in items))
        self._write("labelmap.txt", "".join(f"{name}:::\n" for name in self._classes))

    def _new_stem(self, name: Path | str) -> str:
        """Importers want one flat folder, in which no two stems are alike and none holds a space."""
        wanted = "_".join(as_text(name).replace(os.sep, " ").replace("\\", " ").split())
        stem, number = wanted, 1
        while stem.casefold() in self._stems:
            number += 1
            stem = f"{wanted}-{number}"
        self._stems.add(stem.casefold())
        return stem

    def _write(self, name: str, text: str) -> None:
        (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self._folder / name).write_text(text, encoding="utf-8", newline="")


@contextmanager
def writing_dataset(
    folder: Path, format: str, classes: Sequence[str], model: str
) -> Iterator[Callable[[Picture, Detections, float], None]]:
    """Yields `add`. The folder appears whole or not at all; after Ctrl-C it holds the images so far."""
    scratch = folder.with_name(f".partial-{folder.name}")
    writer = DatasetWriter(scratch, format, classes, model)

    def publish() -> None:
        if writer.has_images:
            writer.finish()
            scratch.replace(folder)

    try:
        yield writer.add
        publish()
    except KeyboardInterrupt:
        publish()
        raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _add_texts(parent: Element, **values: object) -> None:
    for tag, value in values.items():
        SubElement(parent, tag).text = str(value)
