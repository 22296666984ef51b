"""Recognising folders, and what holds in every layout."""

import shutil
import unicodedata

import numpy as np
import pytest

from ssd.data.identity import fingerprint
from ssd.data.layouts.records import MAX_BOXES_PER_IMAGE
from ssd.errors import SsdError
from tests.data.folders import (
    CLASSES,
    LAYOUTS,
    TRAIN,
    VAL,
    coco_2017,
    coco_document,
    kinds,
    labels_of,
    opened,
    pascal_voc,
    ultralytics,
    write,
    write_coco,
    write_images,
    write_json,
    write_voc,
    write_yolo,
)

ROBOFLOW = {"train": TRAIN, "valid": VAL}


def roboflow_coco(root):
    for name, labels in ROBOFLOW.items():
        write_coco(root / name / "_annotations.coco.json", root / name, labels)


def cvat_coco(root):
    for name, labels in {"Train": TRAIN, "Validation": VAL}.items():
        write_coco(root / f"annotations/instances_{name}.json", root / "images" / name, labels)


def coco_with_one_image_folder(root):
    write_coco(root / "train.json", root / "images", TRAIN)
    write_coco(root / "val.json", root / "images", VAL)


def coco_split_again_by_hand(root):
    write_coco(root / "annotations/train.json", root / "train2017", TRAIN)
    write_coco(root / "annotations/val.json", root / "train2017", VAL)
    write_images(root / "val2017", ["other"])


def mlperf_open_images(root):
    for name, labels in {"train": TRAIN, "validation": VAL}.items():
        write_coco(root / name / "labels/openimages-mlperf.json", root / name / "data", labels)
    write_json(root / "info.json", {"name": "open-images-v6", "classes": ["cat"]})


def roboflow_voc(root):
    for name, labels in ROBOFLOW.items():
        write_voc(root / name, root / name, labels)


def voc_with_split_subfolders(root):
    for name, labels in ROBOFLOW.items():
        write_voc(root / "annotations" / name, root / "images" / name, labels)


def voc_2007_and_2012(root):
    pascal_voc(root / "VOCdevkit/VOC2007", {"a": TRAIN["a"]}, VAL)
    pascal_voc(root / "VOCdevkit/VOC2012", {"b": TRAIN["b"], "c": []}, {})
    write(root / "VOCdevkit/VOC2012/ImageSets/Main/test.txt", "never_published\n")


def voc_with_trainval_and_val(root):
    (pascal_voc(root) / "ImageSets/Main/train.txt").unlink()


def roboflow_yolo(root):
    for name, labels in ROBOFLOW.items():
        write_yolo(root / name / "labels", root / name / "images", labels)
    write_images(root.parent / "train/images", ["of another data set"])
    write(
        root / "data.yaml", "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: ['cat', 'dog']"
    )


def yolo_from_another_machine(root):
    text = "train: /content/pets/images/train\nval: C:\\pets\\images\\val\nnames: {1: dog, 0: cat}"
    write(ultralytics(root) / "data.yaml", text)


def yolo_with_lists(root):
    write_yolo(root / "pets/labels", root / "pets/images", TRAIN | VAL)
    for name, stems in {"one": "ab", "two": "c", "three": "d"}.items():
        write(root / f"pets/{name}.txt", "".join(f"./images/{stem}.jpg\n" for stem in stems))
    write(root / "pets.yml", "path: pets\ntrain: [one.txt, two.txt]\nval: three.txt\ntest:\nnames: [cat, dog]")


def yolo_with_classes_txt(root):
    (ultralytics(root) / "data.yaml").unlink()
    write(root / "labels/train/classes.txt", "cat\ndog\n\n")


def darknet(root):
    write_yolo(root / "obj", root / "obj", TRAIN | VAL)
    for name, labels in {"train": TRAIN, "test": VAL}.items():
        write(root / f"{name}.txt", "".join(f"data/obj/{stem}.jpg\n" for stem in labels))
    write(root / "obj.names", "cat\ndog\n")
    write(root / "obj.data", "classes = 2\ntrain = data/train.txt\nvalid = data/test.txt\nnames = data/obj.names\n")


@pytest.mark.parametrize(
    "build",
    [
        *LAYOUTS,
        roboflow_coco,
        cvat_coco,
        coco_with_one_image_folder,
        coco_split_again_by_hand,
        mlperf_open_images,
        roboflow_voc,
        voc_with_split_subfolders,
        voc_2007_and_2012,
        voc_with_trainval_and_val,
        roboflow_yolo,
        yolo_from_another_machine,
        yolo_with_lists,
        yolo_with_classes_txt,
        darknet,
    ],
)
def test_each_layout_is_recognised(build, tmp_path):
    root = tmp_path / "test été (1), val"  # the root's own name says nothing about splits
    build(root)
    dataset = opened(root)
    assert (dataset.classes, dataset.split_names) == (CLASSES, ("train", "val"))
    for name, labels in {"train": TRAIN, "val": VAL}.items():
        split = dataset.split(name)
        assert (labels_of(split), split.name, split.problems, split.synthetic) == (labels, name, (), False)
        assert all(split.path(index).is_file() for index in range(len(split)))


def test_the_same_labels_give_the_same_split_in_every_layout(tmp_path):
    shuffled = dict(reversed(TRAIN.items()))
    first, *others = (opened(build(tmp_path / build.__name__, shuffled)).split("train") for build in LAYOUTS)
    for other in others:
        for column in ("sizes", "offsets", "boxes", "labels", "areas", "crowd", "difficult"):
            np.testing.assert_array_equal(getattr(first, column), getattr(other, column), strict=True)
        assert fingerprint(first) == fingerprint(other)


@pytest.mark.parametrize(
    "changed",
    [
        TRAIN | {"b": [("dog", 16, 8, 48, 29)]},
        TRAIN | {"b": [("cat", 16, 8, 48, 28)]},
        TRAIN | {"b": [], "c": TRAIN["b"]},
        {"a": TRAIN["a"], "b": TRAIN["b"], "renamed": []},
    ],
)
def test_the_fingerprint_follows_labels_and_names(changed, tmp_path):
    before, after = opened(coco_2017(tmp_path / "1")), opened(coco_2017(tmp_path / "2", changed))
    assert fingerprint(before.split("train")) != fingerprint(after.split("train"))
    assert fingerprint(before.split("val")) == fingerprint(after.split("val"))


@pytest.mark.parametrize("build", LAYOUTS)
def test_files_from_windows_and_macos_give_the_clean_result(build, tmp_path):
    train = {"été 1": TRAIN["a"], "写真.v2": TRAIN["b"]}
    build(tmp_path, train)
    for file in [path for path in tmp_path.rglob("*") if path.is_file()]:
        if file.suffix == ".jpg":
            file.rename(file.with_name(unicodedata.normalize("NFD", file.stem) + ".JPG"))
        else:
            file.write_bytes(b"\xef\xbb\xbf" + (file.read_bytes() + b"\n\n").replace(b"\n", b"\r\n"))
        for junk in (f"._{file.name}", ".DS_Store"):
            file.with_name(junk).write_bytes(b"\x00\x05\x16\x07\xff")
    write_images(tmp_path / "__MACOSX/train", ["x"])
    split = opened(tmp_path).split("train")
    assert list(labels_of(split).values()) == list(train.values())
    assert split.problems == ()
    assert all(split.path(index).is_file() for index in range(2))


@pytest.mark.parametrize("build", LAYOUTS)
def test_reading_writes_nothing(build, tmp_path):
    def state():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    build(tmp_path)
    before = state()
    opened(tmp_path).split("val")
    assert state() == before


def test_splits_that_share_file_names_keep_their_own_images(tmp_path):
    coco_2017(tmp_path, TRAIN, {"a": VAL["d"], "b": []})
    (tmp_path / "val2017/b.jpg").unlink()
    val = opened(tmp_path).split("val")
    assert [val.path(0), val.path(1)] == [tmp_path / "val2017/a.jpg", tmp_path / "val2017/b.jpg"]
    assert kinds(val.problems) == [("missing_image", "b.jpg")]


def test_links_are_followed_but_not_in_circles(tmp_path):
    root = coco_2017(tmp_path / "root")
    shutil.move(root / "train2017", tmp_path / "elsewhere")
    (root / "train2017").symlink_to(tmp_path / "elsewhere")
    (root / "annotations/up").symlink_to(root)
    train = opened(root).split("train")
    assert (labels_of(train), train.problems) == (TRAIN, ())


def label_studio(root, labels):
    write_coco(root / "result.json", root / "images", labels, file_name="/data/upload/3/{}.jpg")


def voc_without_image_sets(root, labels):
    write_voc(root / "annotations", root / "images", labels)


def labelimg_yolo(root, labels):
    write_yolo(root, root, labels)
    write(root / "classes.txt", "cat\ndog\n")


def many(count):
    return {f"photo{number}": TRAIN["a"] for number in range(count)}


def test_a_held_out_split_depends_only_on_names_and_seed(tmp_path):
    held = []
    for build in (label_studio, voc_without_image_sets, labelimg_yolo):
        build(tmp_path / build.__name__, many(40))
        dataset = opened(tmp_path / build.__name__)
        train, val = (labels_of(dataset.split(name)) for name in ("train", "val"))
        assert train | val == labels_of(dataset.split("all")) == many(40)
        assert len(train) + len(val) == 40
        held.append(set(val))
    assert held[0] == held[1] == held[2]
    assert 4 <= len(held[0]) <= 12

    labelimg_yolo(tmp_path / "grown", many(80))
    assert set(labels_of(opened(tmp_path / "grown").split("val"))) & set(many(40)) == held[0]
    assert set(labels_of(opened(tmp_path / "labelimg_yolo", split_seed=1).split("val"))) != held[0]


@pytest.mark.parametrize("fraction", [0.001, 0.999])
def test_neither_side_of_a_held_out_split_is_empty(fraction, tmp_path):
    labelimg_yolo(tmp_path, many(2))
    dataset = opened(tmp_path, val_fraction=fraction)
    assert len(dataset.split("train")) == len(dataset.split("val")) == 1


def test_results_written_inside_the_data_folder_are_not_data(tmp_path):
    labelimg_yolo(tmp_path, TRAIN)
    write_images(tmp_path / "outputs/train-20250101-120000", ["drawn"])
    write(tmp_path / "my run/config.yaml", "data:\n  names: null\n")
    assert labels_of(opened(tmp_path).split("all")) == TRAIN


def test_an_empty_or_utf16_annotation_file_is_not_overlooked(tmp_path):
    file = coco_2017(tmp_path) / "annotations/instances_val2017.json"
    file.write_text(file.read_text(), encoding="utf-16")
    assert labels_of(opened(tmp_path).split("val")) == VAL
    file.write_text("")
    with pytest.raises(SsdError, match=r"instances_val2017.json is not valid JSON"):
        opened(tmp_path).split("val")


def test_a_test_split_is_never_used_for_validation(tmp_path):
    write_coco(tmp_path / "train.json", tmp_path / "images", TRAIN)
    write_coco(tmp_path / "test.json", tmp_path / "images", VAL)
    dataset = opened(tmp_path)
    assert labels_of(dataset.split("test")) == VAL
    assert labels_of(dataset.split("val")).keys() < TRAIN.keys()


def test_overrides_name_coco_files_and_folders(tmp_path):
    write_coco(tmp_path / "monday.json", tmp_path / "one", TRAIN)
    write_coco(tmp_path / "friday.json", tmp_path / "two", {"a": VAL["d"]})
    with pytest.raises(SsdError, match=r"friday.json, monday.json.*data.train.annotations=FILE"):
        opened(tmp_path).split("train")
    dataset = opened(tmp_path, train__images="one", val__annotations="friday.json", val__images=tmp_path / "two")
    assert labels_of(dataset.split("train")) == TRAIN
    assert [dataset.split(name).path(0) for name in ("train", "val")] == [
        tmp_path / "one/a.jpg",
        tmp_path / "two/a.jpg",
    ]


def test_overrides_name_a_voc_list_or_folder(tmp_path):
    voc_without_image_sets(tmp_path / "listed", TRAIN | VAL)
    write(tmp_path / "listed/keep.txt", "images/d.jpg\n")
    write_voc(tmp_path / "folders/one", tmp_path / "folders/one", TRAIN)
    write_voc(tmp_path / "folders/two", tmp_path / "folders/two", VAL)
    for root, override in (("listed", "keep.txt"), ("folders", "two")):
        dataset = opened(tmp_path / root, val__annotations=override)
        assert [labels_of(dataset.split(name)) for name in ("train", "val")] == [TRAIN, VAL]


def test_one_voc_list_may_span_years(tmp_path):
    voc_2007_and_2012(tmp_path)
    write(tmp_path / "both.txt", "a\nb\nlost\n")
    split = opened(tmp_path, train__annotations="both.txt").split("train")
    assert labels_of(split) == {"a": TRAIN["a"], "b": TRAIN["b"]}
    assert [problem.detail.split()[0] for problem in split.problems] == ["lost"]


def test_overrides_name_yolo_folders_and_classes(tmp_path):
    write_yolo(tmp_path / "one", tmp_path / "one", TRAIN)
    write_yolo(tmp_path / "marks", tmp_path / "two", VAL)
    write(tmp_path / "pets", "cat\ndog\n")
    dataset = opened(tmp_path, names="pets", val__images="two", val__annotations="marks")
    assert [labels_of(dataset.split(name)) for name in ("train", "val")] == [TRAIN, VAL]


def test_two_layouts_in_one_folder_need_a_choice(tmp_path):
    write_json(pascal_voc(tmp_path) / "train.json", coco_document(TRAIN))
    with pytest.raises(SsdError, match=r"holds COCO and VOC .* data.layout=coco or data.layout=voc"):
        opened(tmp_path)
    assert labels_of(opened(tmp_path, layout="voc").split("val")) == VAL


def test_an_unrecognised_folder_says_what_was_found_and_looked_for(tmp_path):
    write_images(tmp_path, "ab")
    write(tmp_path / "boxes.csv", "a.jpg,1,2,3,4")
    with pytest.raises(SsdError, match=r"Found 2 .jpg, 1 .csv files. Looked for COCO \(.*VOC \(.*YOLO \("):
        opened(tmp_path)


@pytest.mark.parametrize(
    ("root", "values", "message"),
    [
        ("nowhere", {}, "nowhere does not exist"),
        ("val2017/d.jpg", {}, "is a file"),
        (None, {"val__images": "x"}, "data.root must be set"),
        (".", {"val__annotations": "absent.json"}, "data.val.annotations absent.json does not exist"),
        (".", {"val__annotations": "val2017/d.jpg"}, "no annotations that fit data.val"),
        (".", {"test__images": "val2017"}, "has no test split"),
        (".", {"layout": "yolo"}, "Looked for YOLO"),
    ],
)
def test_wrong_settings_are_refused(root, values, message, tmp_path):
    coco_2017(tmp_path)
    with pytest.raises(SsdError, match=message):
        opened(root and tmp_path / root, **values)


def test_a_split_that_is_not_there_is_refused(tmp_path):
    with pytest.raises(SsdError, match="has no test split, only train and val"):
        opened(coco_2017(tmp_path)).split("test")


@pytest.mark.parametrize("build", LAYOUTS)
def test_too_many_boxes_in_one_image_are_refused(build, tmp_path):
    build(tmp_path, {"busy": TRAIN["b"] * (MAX_BOXES_PER_IMAGE + 1)})
    with pytest.raises(SsdError, match=r"busy.jpg has 5,001 boxes, over the limit of 5,000"):
        opened(tmp_path).split("train")
