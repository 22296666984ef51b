import json
import subprocess
import sys

import numpy as np
import pytest
from pycocotools.coco import COCO

from ssd.data.classes import align
from ssd.data.images import load_image
from ssd.data.layouts.coco_file import read_coco
from ssd.data.synthetic import write_scenes
from ssd.errors import SsdError
from tests.data.folders import (
    SIZE,
    TRAIN,
    VAL,
    coco_2017,
    coco_document,
    kinds,
    labels_of,
    opened,
    write,
    write_coco,
    write_images,
    write_json,
)


@pytest.fixture
def document():
    return coco_document(TRAIN)


@pytest.fixture
def read(tmp_path):
    return lambda document: read_coco(write_json(tmp_path / "labels.json", document))


def test_it_reads_what_pycocotools_reads(tmp_path):
    write_scenes(tmp_path, {"val": 12}, size=(64, 48))
    file = tmp_path / "annotations/instances_val.json"
    document = json.loads(file.read_text())
    for key in ("images", "annotations", "categories"):
        np.random.default_rng(0).shuffle(document[key])
    document["annotations"][3] |= {"iscrowd": 1, "area": 7.5, "segmentation": {"counts": "abc", "size": [48, 64]}}
    split, reference = read_coco(write_json(file, document)), COCO(file)
    assert sorted(split.image_ids) == sorted(reference.imgs)
    for index, image_id in enumerate(split.image_ids.tolist()):
        rows, expected = split.rows(index), reference.imgToAnns[image_id]
        boxes = split.boxes[rows]
        assert split.path(index).name == reference.imgs[image_id]["file_name"]
        np.testing.assert_allclose(
            np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]), [a["bbox"] for a in expected]
        )
        assert [split.category_ids[label] for label in split.labels[rows]] == [a["category_id"] for a in expected]
        assert split.areas[rows].tolist() == [a["area"] for a in expected]
        assert split.crowd[rows].tolist() == [a["iscrowd"] for a in expected]


@pytest.mark.parametrize("ids", [[0, 1, 2], [5, 5, 5], [None, None, None]])
def test_annotation_ids_have_no_effect(ids, document, read):
    for annotation, key in zip(document["annotations"], ids, strict=True):
        del annotation["id"]
        annotation |= {} if key is None else {"id": key}
    assert labels_of(read(document)) == TRAIN


@pytest.mark.parametrize("ids", [["x", "007", "7"], [2**40, 0, -1], [2**63, 2**53 + 1, 1], [7, "7", "x"]])
def test_image_ids_come_back_unchanged(ids, document, read):
    for image in document["images"]:
        image["id"] = ids[image["id"] - 1]
    for annotation in document["annotations"]:
        annotation["image_id"] = ids[annotation["image_id"] - 1]
    split = read(document)
    assert (split.image_ids.tolist(), labels_of(split)) == (ids, TRAIN)


def test_numbers_written_as_text_are_read(document, read):
    for annotation in document["annotations"]:
        annotation |= {key: str(annotation[key]) for key in ("image_id", "category_id")}
        annotation |= {"bbox": [str(value) for value in annotation["bbox"]], "iscrowd": "0"}
    split = read(document)
    assert (labels_of(split), split.crowd.any()) == (TRAIN, False)


def test_category_ids_keep_their_gaps(read):
    split = read(coco_document(TRAIN, {"dog": 90, "bird": 13, "cat": 1}))
    assert (split.classes, split.category_ids, labels_of(split)) == (("cat", "bird", "dog"), (1, 13, 90), TRAIN)


@pytest.mark.parametrize(
    ("parent", "used", "classes"),
    [("pets", False, ("cat", "dog")), ("cat", False, ("cat", "dog")), ("pets", True, ("pets", "cat", "dog"))],
)
def test_roboflows_parent_category_is_a_class_only_if_used(parent, used, classes, document, read):
    children = [category | {"supercategory": parent} for category in document["categories"]]
    document["categories"] = [{"id": 0, "name": parent, "supercategory": "none"}, *children]
    if used:
        document["annotations"][0]["category_id"] = 0
    split = read(document)
    assert (split.classes, split.labels[0], split.problems) == (classes, 0, ())


def test_an_unused_category_0_that_is_no_parent_stays(read):
    assert read(coco_document(TRAIN, {"bird": 0, "cat": 1, "dog": 2})).classes == ("bird", "cat", "dog")


def test_two_categories_of_one_name_stay_apart(document, read):
    document["categories"][1]["name"] = "cat"
    split = read(document)
    assert (split.classes, split.labels.tolist()) == (("cat", "cat (2)"), [0, 1, 1])
    assert kinds(split.problems) == [("repeated_class", "labels.json")]


def test_classes_match_by_name_between_splits(tmp_path, caplog):
    val = {"d": [*VAL["d"], ("eel", 1, 1, 5, 5)]}
    file = coco_2017(tmp_path) / "annotations/instances_val2017.json"
    write_json(file, coco_document(val, {"eel": 0, "dog": 1, "cat": 2, "unused": 3}))
    split = opened(tmp_path).split("val")
    assert (split.classes, split.category_ids, labels_of(split)) == (("cat", "dog", "eel"), (2, 1, 0), val)
    assert kinds(align(split, ["cat", "dog"]).problems) == [("unknown_class", "val")]
    assert caplog.text.count("eel") == 1


def test_a_models_classes_come_first_with_ids_that_do_not_collide(document, read):
    split = align(read(document), ["fox", "dog"])
    assert (split.classes, split.category_ids, labels_of(split)) == (("fox", "dog", "cat"), (3, 2, 1), TRAIN)


def test_a_valid_area_is_kept_and_a_bad_size_is_read_from_the_image(document, tmp_path):
    document["annotations"][0]["area"], document["annotations"][1]["area"] = 99.5, -1
    document["images"][0]["width"], document["images"][1]["height"] = -1, None
    del document["images"][2]["width"]
    write_json(coco_2017(tmp_path) / "annotations/instances_train2017.json", document)
    split = opened(tmp_path).split("train")
    assert (split.areas.tolist(), split.sizes.tolist()) == ([99.5, 64 * 32, 32 * 20], [list(SIZE)] * 3)


@pytest.mark.parametrize(
    "file_name",
    ["sub\\{}.jpg", "C:\\Users\\x\\{}.JPG", "/data/upload/3/{}.jpg", "http://server/files/{}.jpg", "../../{}.png"],
)
def test_foreign_file_names_are_found_by_base_name(file_name, tmp_path):
    write_coco(tmp_path / "val.json", tmp_path / "images/sub", TRAIN, file_name=file_name)
    split = opened(tmp_path).split("val")
    assert (split.path(1), split.problems) == (tmp_path / "images/sub/b.jpg", ())


def test_a_url_escaped_name_is_found(tmp_path):
    write_images(tmp_path, ["my été"])
    write_json(tmp_path / "val.json", coco_document({"/files/my%20%C3%A9t%C3%A9": []}))
    assert opened(tmp_path).split("val").path(0) == tmp_path / "my été.jpg"


def test_a_base_name_that_is_not_unique_is_never_guessed(tmp_path):
    write_images(tmp_path, ["left/a", "right/a", "left/b"])
    names = ["/server/right/a", "/server/a", "left/b", "right/b"]
    write_json(tmp_path / "val.json", coco_document({name: [] for name in names}))
    split = opened(tmp_path).split("val")
    found = {key: split.path(i) for i, key in enumerate(split.image_ids.tolist()) if split.path(i).exists()}
    assert found == {1: tmp_path / "right/a.jpg", 3: tmp_path / "left/b.jpg"}
    assert kinds(split.problems) == [("missing_image", "a.jpg"), ("missing_image", "b.jpg")]
    assert "could be" in split.problems[0].detail


def test_a_file_name_can_only_open_an_image(tmp_path):
    write_images(tmp_path, ["private"])
    private = (tmp_path / "private.jpg").rename(tmp_path / "private.key")
    write_json(tmp_path / "data/val.json", coco_document({str(private): []}, file_name="{}"))
    split = opened(tmp_path / "data").split("val")
    assert kinds(split.problems) == [("missing_image", "private.key")]
    with pytest.raises(SsdError, match="its name does not end like"):
        load_image(split, 0)


@pytest.mark.parametrize(
    ("change", "file", "reason"),
    [
        ({"image_id": 9}, "labels.json", "no image has id 9"),
        ({"category_id": 9}, "b.jpg", "no category has id 9"),
        ({"bbox": []}, "b.jpg", "its bbox is not four numbers"),
        ({"bbox": None}, "b.jpg", "its bbox is not four numbers"),
    ],
)
def test_a_bad_record_is_left_out_and_named(change, file, reason, document, read):
    document["annotations"][2] |= change
    split = read(document)
    in_doubt = ["b.jpg", "c.jpg"] if file == "labels.json" else []  # the box may be of any image that has none
    assert labels_of(split) == TRAIN | {"b": []}
    assert kinds(split.problems) == [("bad_record", name) for name in [*in_doubt, file]]
    assert split.problems[0].detail == f"annotations[2] is left out: {reason}"


@pytest.mark.parametrize("value", [float("nan"), float("inf"), None])
def test_a_non_finite_box_loads_and_is_dropped_for_training(value, document, read):
    document["annotations"][2]["bbox"][2] = value
    split = read(document)
    assert (len(split.boxes), labels_of(split.with_clean_boxes())) == (3, TRAIN | {"b": []})
    assert np.isfinite(split.areas).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not valid JSON"),
        ('{"images": [{"id": 1', "is not valid JSON"),
        ("[]", "is not a COCO annotation file"),
        ('{"images": []}', "missing required field `categories`"),
        ('{"images": [{"id": 1, "file_name": "a"}, {"id": 1, "file_name": "b"}], "categories": []}', "both a and b"),
        ('{"images": [], "categories": [{"id": 1, "name": "a"}, {"id": 1, "name": "b"}]}', "both a and b"),
        ('{"info": ' + "[" * 100_000, "is not valid JSON"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_file_is_refused_by_name(text, message, tmp_path):
    with pytest.raises(SsdError, match=f"bad.json.*{message}"):
        read_coco(write(tmp_path / "bad.json", text))


def test_reading_annotations_imports_nothing_heavy():
    code = "import sys, ssd.data.layouts.coco_file; print({'torch', 'cv2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
