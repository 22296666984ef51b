"""Reading a COCO annotation file. Only the fields below are built: masks, most of the bytes, are skipped."""

import itertools
import json
from collections.abc import Callable, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ssd.config.data import BoxForm
from ssd.core.ids import Id, IdIndex
from ssd.core.structures import Problem, Split
from ssd.data.layouts.box_forms import check_form, to_xywh
from ssd.data.layouts.records import class_name, enclosing_turned, size_on_disk, split_from_arrays, stated_size
from ssd.data.tree import split_named
from ssd.errors import SsdError

Locate = Callable[[Sequence[str]], tuple[list[str], list[Problem]]]  # file names -> paths, and those not found


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str = ""
    width: float | None = None
    height: float | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id | None = None
    category_id: Id | None = None
    bbox: tuple[float | None, ...] | None = None  # x, y, width, height
    area: float | None = None
    iscrowd: bool | float | None = None
    attributes: Any = None  # where CVAT keeps a turned box's angle


class _Category(msgspec.Struct):
    id: Id
    name: Id | None = None
    supercategory: Id | None = None


class _Document(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] = []


def read_coco(
    annotation_file: Path, locate: Locate | None = None, form: BoxForm | None = None, exif: str = "auto"
) -> Split:
    """The split in a COCO file. Without `locate`, no image is looked for and an unstated size is (0, 0).

    Without `form`, the boxes must look like COCO's.
    """
    document = _decode(annotation_file)
    images = _distinct_images(document.images, annotation_file)
    names = [image.file_name or str(image.id) for image in images]
    paths, problems = (
        locate(names) if locate else ([f"{annotation_file.parent.as_posix()}/{name}" for name in names], [])
    )
    sizes = [
        stated_size(image.width, image.height) or (size_on_disk(path, exif) if locate else (0, 0))
        for image, path in zip(images, paths, strict=True)
    ]

    annotations = document.annotations
    categories = _classes(document, annotation_file, problems)
    image_ids = [image.id for image in images]
    owners = _positions(image_ids, [annotation.image_id for annotation in annotations])
    labels = _positions(list(categories.values()), [annotation.category_id for annotation in annotations])
    whole = np.array([len(annotation.bbox or ()) == 4 for annotation in annotations], dtype=bool)
    keep = (owners >= 0) & (labels >= 0) & whole
    for row in np.flatnonzero(~keep):
        file = paths[owners[row]] if owners[row] >= 0 else str(annotation_file)
        reason = _fault(annotations[row], owners[row], labels[row])
        problems.append(Problem("bad_record", file, f"annotations[{row}] is left out: {reason}"))

    if (labels < 0).any():
        _refuse_shifted_ids(annotations, list(categories.values()), annotation_file)
    if (owners < 0).any():
        detail = "it has no box, and some annotations name no image, so it is not known to be empty"
        problems += [Problem("bad_record", paths[index], detail) for index in np.setdiff1d(range(len(paths)), owners)]
    kept = list(itertools.compress(annotations, keep.tolist()))
    corners = itertools.chain.from_iterable(map(attrgetter("bbox"), kept))
    boxes = np.fromiter(corners, np.float64, 4 * len(kept)).reshape(-1, 4)  # null becomes NaN
    frames = np.array(sizes, np.float64).reshape(-1, 2)[owners[keep]]
    with np.errstate(invalid="ignore", over="ignore"):
        areas = np.fromiter(map(attrgetter("area"), kept), np.float64, len(kept))
        if form:
            boxes = to_xywh(boxes, frames, form)
        else:
            check_form(boxes, frames, annotation_file)
        stated = (areas > 0) & (form in (None, "xywh"))
        areas = np.where(stated, areas, boxes[:, 2:].clip(0).prod(axis=1))
        boxes[:, 2:] += boxes[:, :2]
    for index, attributes in enumerate(map(attrgetter("attributes"), kept)):
        if attributes and (degrees := _rotation(attributes)):
            boxes[index] = enclosing_turned(boxes[index].tolist(), degrees)
    return split_from_arrays(
        split_named(annotation_file.name) or "val",
        categories,
        paths,
        image_ids,
        sizes=sizes,
        owners=owners[keep],
        boxes=boxes,
        labels=labels[keep],
        areas=areas,
        crowd=np.fromiter(map(attrgetter("iscrowd"), kept), bool, len(kept)),
        problems=problems,
        label_files=[annotation_file],
    )


def _decode(path: Path) -> _Document:
    try:
        content = path.read_bytes()
        try:
            return msgspec.json.decode(content, type=_Document, strict=False)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:  # Python writes NaN and Windows a byte-order mark; neither is strict JSON
            return msgspec.convert(json.loads(content), _Document, strict=False)
    except OSError as error:
        raise SsdError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise SsdError(f"cannot read {path}: it is not UTF-8 text; save it as UTF-8") from error
    except msgspec.ValidationError as error:
        raise SsdError(f"{path} is not a COCO annotation file: {error}") from error
    except (ValueError, RecursionError) as error:
        raise SsdError(f"{path} is not valid JSON: {error}") from error


def _distinct_images(images: list[_Image], source: Path) -> list[_Image]:
    by_id: dict[Id, _Image] = {}
    for image in images:
        first = by_id.setdefault(image.id, image)
        if first.file_name != image.file_name:
            raise SsdError(
                f"{source} gives image id {image.id!r} to both {first.file_name} and {image.file_name}, "
                "so their boxes cannot be told apart"
            )
    return list(by_id.values())


def _classes(document: _Document, source: Path, problems: list[Problem]) -> dict[str, Id]:
    """Each class's name and id, in the order of the ids where they are numbers."""
    categories = document.categories
    if all(isinstance(category.id, int) for category in categories):
        categories = sorted(categories, key=attrgetter("id"))
    if len(categories) > 1 and categories[0].id == 0:  # Roboflow adds a parent of all the real classes
        parent, *others = categories
        if all(other.supercategory == parent.name for other in others) and not any(
            annotation.category_id in (0, "0") for annotation in document.annotations
        ):
            categories = others
    names: dict[Id, str] = {}
    classes: dict[str, Id] = {}
    for category in categories:
        name = class_name(category.id if category.name is None else category.name)
        if names.setdefault(category.id, name) != name:
            raise SsdError(f"{source} gives category id {category.id} to both {names[category.id]} and {name}")
        if classes.setdefault(name, category.id) != category.id:
            classes[renamed := f"{name} ({category.id})"] = category.id
            problems.append(Problem("repeated_class", str(source), f"a second {name!r} is called {renamed!r}"))
    return classes


def _refuse_shifted_ids(annotations: list[_Annotation], ids: list[Id], source: Path) -> None:
    """Ids that are all off by one would give every object its neighbour's class."""
    used = {annotation.category_id for annotation in annotations}
    numbers = [key for key in ids if isinstance(key, int)]
    for shift, unused in ((1, min(numbers, default=0)), (-1, max(numbers, default=0))):
        if len(numbers) == len(ids) and unused not in used and used <= {key + shift for key in numbers}:
            raise SsdError(
                f"the annotations in {source} seem to count categories from {min(numbers) + shift}, and its list of "
                f"categories counts from {min(numbers)}: make the two agree"
            )


def _positions(ids: list[Id], references: list[Id | None]) -> np.ndarray:
    """Where each reference is in `ids`, or -1."""
    return np.fromiter(map(IdIndex(ids).__getitem__, references), np.int64, len(references))


def _rotation(attributes: Any) -> float:
    degrees = attributes.get("rotation") if isinstance(attributes, dict) else None
    return degrees if isinstance(degrees, int | float) else 0


def _fault(annotation: _Annotation, owner: int, label: int) -> str:
    if owner < 0:
        return f"no image has id {annotation.image_id!r}"
    if label < 0:
        return f"no category has id {annotation.category_id!r}"
    return "its bbox is not four numbers"
