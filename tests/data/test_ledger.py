"""Nothing is lost on the way in: every file is used, or named with the reason."""

import os
import random
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from ssd.core.structures import Decoding
from ssd.data.checks.summary import check, check_before_training, describe_data
from ssd.data.images import load_image, read_image
from ssd.data.unlabelled import without_partly_labelled
from ssd.errors import SsdError
from tests.data.folders import (
    LAYOUTS,
    TRAIN,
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

CAT, DOG = [("cat", 16, 8, 48, 24)], [("dog", 16, 8, 48, 24)]


def cats(stems):
    return dict.fromkeys(stems, CAT)


def found(root, **values):
    return kinds(check(opened(root, **values), thorough=True).problems)


def counts(root, **values):
    dataset = opened(root, **values)
    return [(len(split), len(split.boxes)) for split in map(dataset.split, dataset.split_names)]


@pytest.mark.parametrize("build", LAYOUTS)
def test_every_unused_image_label_file_and_video_is_named(build, tmp_path):
    write_images(build(tmp_path) / "to do", "xy")
    for name, text in {
        "clips/day.mp4": "",
        "old/z.txt": "0 .5 .5 .1 .1",
        "README.txt": "Hello",
        "raw/p.dng": "",
    }.items():
        write(tmp_path / name, text)
    result = check(opened(tmp_path), thorough=False)
    assert kinds(result.problems) == [
        *[("unlabelled_image", name) for name in ("p.dng", "x.jpg", "y.jpg")],
        ("unused_labels", "z.txt"),
        ("unused_video", "day.mp4"),
    ]
    assert "Left out: 3 images, 1 label file, 1 video" in describe_data(result)


def test_a_double_suffix_keeps_its_label(tmp_path):
    ultralytics(tmp_path, cats(["a.webp", "b.jpg", "b", "c"]), cats(["d.png"]))
    (tmp_path / "labels/train/c.txt").rename(tmp_path / "labels/train/c.jpg.txt")
    assert (counts(tmp_path), found(tmp_path)) == ([(4, 4), (1, 1)], [])


def test_labels_with_no_image_are_named_and_their_images_are_not_background(tmp_path):
    ultralytics(tmp_path, cats(f"t{number}" for number in range(20)), cats("v"))
    (tmp_path / "labels/train/t12.txt").rename(tmp_path / "labels/train/0a1b2c32-t12.txt")
    orphan, image = check(opened(tmp_path), thorough=False).problems
    assert kinds([orphan, image]) == [("orphan_label", "0a1b2c32-t12.txt"), ("unlabelled_image", "t12.jpg")]
    assert "probably belongs to t12.jpg" in orphan.detail and counts(tmp_path)[0] == (19, 19)


def test_many_images_with_no_label_file_are_left_out_unless_they_are_called_background(tmp_path):
    ultralytics(tmp_path, cats("abcd"), cats("ef"))
    write_images(tmp_path / "images/train", "ghijkl")
    write_images(tmp_path / "images/val", "mno")
    assert counts(tmp_path) == [(4, 4), (2, 2)]
    assert all("data.unlabelled=background" in each.detail for each in check(opened(tmp_path), False).problems)
    assert (counts(tmp_path, unlabelled="background"), found(tmp_path, unlabelled="background")) == (
        [(10, 4), (5, 2)],
        [],
    )


@pytest.mark.parametrize("description", ["names: [cat, dog]", "train: .\nnames: [cat, dog]"])
def test_subfolders_of_a_flat_folder_keep_their_meaning(description, tmp_path):
    for folder, stems in {".": "abc", "val": "de", "test": "f"}.items():
        write_yolo(tmp_path / folder, tmp_path / folder, cats(stems))
    write_images(tmp_path / "unlabelled", "g")
    write_images(tmp_path / "results/drawn", "ab")
    write_json(tmp_path / "results/predictions.json", {"format_version": 1})
    write(tmp_path / "data.yaml", description)
    assert (counts(tmp_path), found(tmp_path)) == ([(3, 3), (2, 2), (1, 1)], [("unlabelled_image", "g.jpg")])


@pytest.mark.parametrize("build", LAYOUTS)
def test_an_unreadable_subfolder_is_an_error(build, tmp_path, monkeypatch):
    (build(tmp_path) / "locked").mkdir()
    scandir = os.scandir

    def refusing(path):  # root may read any folder, whatever its mode
        if Path(path).name == "locked":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    with pytest.raises(SsdError, match=r"cannot read the folder .*locked: Permission denied"):
        check(opened(tmp_path), thorough=False)


def test_every_type_that_can_be_decoded_is_read(tmp_path):
    ultralytics(tmp_path, cats("abc"), cats("d"))
    for stem, suffix in {"a": ".avif", "b": ".jp2"}.items():
        (tmp_path / f"images/train/{stem}.jpg").unlink()
        write_images(tmp_path / "images/train", stem, suffix)
    assert (counts(tmp_path), found(tmp_path)) == ([(3, 3), (1, 1)], [])


@pytest.mark.parametrize("folder", ["annotations", "txt files"])
def test_labels_may_be_in_a_folder_of_any_name(folder, tmp_path):
    write_yolo(tmp_path / folder, tmp_path / "images", cats("abcde"))
    write(tmp_path / "classes.txt", "cat")
    assert (labels_of(opened(tmp_path).split("all")), found(tmp_path)) == (cats("abcde"), [])


@pytest.mark.parametrize("names", [None, "monday/classes.txt"])
def test_each_folder_is_read_by_its_own_class_list(names, tmp_path):
    for day, labels, order in (("monday", cats("abc"), "cat\ndog"), ("tuesday", dict.fromkeys("def", DOG), "dog\ncat")):
        write_yolo(tmp_path / day, tmp_path / day, labels)
        write(tmp_path / day / "classes.txt", order)
    assert labels_of(opened(tmp_path, names=names).split("all")) == cats("abcdef")


def test_a_names_file_from_elsewhere_does_not_bring_its_images(tmp_path):
    ultralytics(tmp_path / "old", cats("ab"), cats("c"))
    (ultralytics(tmp_path / "new", cats("defg"), cats("hij")) / "data.yaml").unlink()
    assert counts(tmp_path / "new", names=tmp_path / "old/data.yaml") == [(4, 4), (3, 3)]


def test_a_copied_folder_is_read_and_not_the_original_that_its_yaml_names(tmp_path):
    original = ultralytics(tmp_path / "original")
    write(
        original / "data.yaml", f"path: {original}\ntrain: {original}/images/train\nval: images/val\nnames: [cat, dog]"
    )
    dataset = opened(shutil.copytree(original, tmp_path / "copy"))
    assert all(dataset.split(name).path(0).is_relative_to(tmp_path / "copy") for name in ("train", "val"))


@pytest.mark.parametrize("description", [None, "nc: 2"])
def test_classes_with_no_names_go_by_their_numbers(description, tmp_path):
    (ultralytics(tmp_path) / "data.yaml").unlink()
    if description:
        write(tmp_path / "data.yaml", description)
    assert (opened(tmp_path).classes, counts(tmp_path)) == (("0", "1"), [(3, 3), (1, 2)])
    assert {kind for kind, _ in found(tmp_path)} == {"no_class_names"}


def test_an_empty_val_folder_is_no_validation_split(tmp_path):
    ultralytics(tmp_path, cats("abcdef"), {})
    write(tmp_path / "images/val/.gitkeep", "")
    (train, _), (val, _) = counts(tmp_path)
    assert train + val == 6 and val > 0 and opened(tmp_path).held_out


def test_data_yaml_may_list_the_images_themselves(tmp_path):
    text = "train: [images/train/a.jpg, images/train/b.jpg]\nval: [images/val/d.jpg]\nnames: [cat, dog]"
    write(ultralytics(tmp_path) / "data.yaml", text)
    assert (counts(tmp_path), found(tmp_path)) == (
        [(2, 3), (1, 2)],
        [("unlabelled_image", "c.jpg"), ("unused_labels", "c.txt")],
    )


def test_a_file_with_no_boxes_does_not_compete(tmp_path):
    write_yolo(tmp_path / "labels", tmp_path / "images", cats("abcde"))
    write(tmp_path / "classes.txt", "cat")
    write_json(tmp_path / "notes.json", {"categories": [{"id": 0, "name": "cat"}], "info": {}})
    write_json(tmp_path / "empty.json", coco_document({"a": []}))
    assert (opened(tmp_path).layout, found(tmp_path)) == ("yolo", [])


def test_one_stray_file_of_another_layout_is_a_notice(tmp_path):
    write_voc(tmp_path, tmp_path, cats("abcde"))
    write(tmp_path / "a.txt", "0 .5 .5 .5 .5")
    write(tmp_path / "classes.txt", "cat")
    assert (opened(tmp_path).layout, found(tmp_path)) == ("voc", [("unused_labels", "a.txt")])


def test_two_images_that_share_a_label_file(tmp_path):
    ultralytics(tmp_path, cats("abc"), cats("d"))
    PIL.Image.open(tmp_path / "images/train/a.jpg").save(tmp_path / "images/train/a.png")
    write_images(tmp_path / "images/train", "b", ".png")
    assert list(labels_of(opened(tmp_path).split("train"))) == ["a", "c"]
    assert [name for kind, name in found(tmp_path) if kind == "shared_label_file"] == ["a.png", "b.jpg", "b.png"]


@pytest.mark.parametrize("build", LAYOUTS)
def test_a_repeated_box_is_dropped_and_counted(build, tmp_path):
    build(tmp_path, {"a": CAT * 3 + DOG}, {"b": DOG * 2})
    assert (counts(tmp_path), found(tmp_path)) == (
        [(1, 2), (1, 1)],
        [("repeated_box", "a.jpg"), ("repeated_box", "b.jpg")],
    )
    assert counts(tmp_path, as_given=True) == [(1, 4), (1, 2)]


def test_an_image_that_is_listed_twice_is_one_image_with_all_its_boxes(tmp_path):
    document = coco_document({"a": CAT, "again": DOG, "b": CAT})
    document["images"][1]["file_name"] = "a.jpg"
    write_json(coco_2017(tmp_path, cats("ab")) / "annotations/instances_train2017.json", document)
    assert labels_of(opened(tmp_path).split("train")) == {"a": CAT + DOG, "b": CAT}


def test_yolo_numbers_from_one_are_refused_and_the_advice_reads_them(tmp_path):
    ultralytics(tmp_path, {"a": DOG, "b": DOG}, {"c": DOG})
    write(tmp_path / "labels/train/b.txt", "2 0.5 0.5 0.5 0.5")
    with pytest.raises(SsdError, match=r"count classes from 1.*names: \{1: cat"):
        opened(tmp_path).split("train")
    write(tmp_path / "from_one.yaml", "names: {1: cat, 2: dog}")
    assert labels_of(opened(tmp_path, names="from_one.yaml").split("train")) == {"a": CAT, "b": DOG}


def test_an_image_with_an_unreadable_object_is_not_taught(tmp_path):
    write(ultralytics(tmp_path, cats("abc")) / "labels/train/b.txt", "0 .5 .5 .5 .5\n7 .2 .2 .1 .1")
    assert list(labels_of(without_partly_labelled(opened(tmp_path).split("train")))) == ["a", "c"]
    shutil.copy(tmp_path / "labels/train/b.txt", tmp_path / "labels/train/c.txt")
    with pytest.raises(SsdError, match=r"2 of 3 training images.*no class has the number 7.*data.as_given=true"):
        without_partly_labelled(opened(tmp_path).split("train"))


@pytest.mark.parametrize(
    ("form", "looks", "bbox"),
    [
        ("xywhn", "as fractions", [0.625, 0.5, 0.25, 0.375]),
        ("xyxyn", "corners as fractions", [0.625, 0.5, 0.875, 0.875]),
        ("xyxy", "like corners", [40, 16, 56, 28]),
        ("cxcywh", "centres and sizes", [48, 22, 16, 12]),
    ],
)
def test_coco_boxes_in_another_form_are_refused_by_name(form, looks, bbox, tmp_path):
    document = coco_document(cats("ab"))
    document["annotations"][0]["bbox"] = bbox
    document["annotations"][1]["bbox"] = [60, 28, 8, 8] if form == "cxcywh" else bbox
    write_images(tmp_path, "ab")
    write_json(tmp_path / "labels.json", document)
    with pytest.raises(SsdError, match=f"{looks}.*data.coco_boxes={form} "):
        opened(tmp_path).split("train")
    assert labels_of(opened(tmp_path, coco_boxes=form).split("all"))["a"] == [("cat", 40, 16, 56, 28)]


def test_iscrowd_may_be_a_float(tmp_path):
    document = coco_document(TRAIN)
    for box, flag in zip(document["annotations"], [0.0, 1.0, 0], strict=True):
        box["iscrowd"] = flag
    write_json(coco_2017(tmp_path) / "annotations/instances_train2017.json", document)
    assert opened(tmp_path).split("train").crowd.tolist() == [False, True, False]


@pytest.mark.parametrize("layout", ["voc", "coco"])
def test_spellings_of_a_name_are_one_class_and_single_letters_are_not(layout, tmp_path):
    def labels(stem, *names):
        return {stem: [(name, number, 1, 20, 20) for number, name in enumerate(names)]}

    train = labels("a", "red car", "red car", "Red Car", "red\u00a0car", "a", "A")
    val = labels("b", "RED  CAR\u200b", "A")
    if layout == "voc":
        pascal_voc(tmp_path, train, val)
    else:
        for name, part in {"train": train, "val": val}.items():
            ids = {name: key for key, name in enumerate(dict.fromkeys(box[0] for box in next(iter(part.values()))), 1)}
            write_coco(tmp_path / f"{name}.json", tmp_path / name, part, categories=ids)
    dataset = opened(tmp_path)
    assert sorted(dataset.classes) == ["A", "a", "red car"]
    assert [box[0] for box in labels_of(dataset.split("val"))["b"]] == ["red car", "A"]
    assert Counter(kind for kind, _ in found(tmp_path)) == {"class_spelling": 3}


def test_a_tiff_of_several_pages_is_reported(tmp_path):
    ultralytics(tmp_path)
    image = PIL.Image.open(tmp_path / "images/train/a.jpg")
    image.save(tmp_path / "images/train/a.tif", save_all=True, append_images=[image, image])
    (tmp_path / "images/train/a.jpg").unlink()
    assert found(tmp_path) == [("multi_page_image", "a.tif")]


@pytest.mark.parametrize(("orientation", "size"), [(3, (64, 32)), (6, (32, 32))])
def test_a_turn_that_the_size_cannot_confirm_is_counted_and_one_setting_decides(orientation, size, tmp_path):
    document = coco_document({"a": [("cat", 1, 1, 9, 9)]})
    document["images"][0] |= dict(zip(("width", "height"), size, strict=True))
    write_json(coco_2017(tmp_path, cats("a"), cats("b")) / "annotations/instances_train2017.json", document)
    exif = PIL.Image.Exif()
    exif[0x112] = orientation
    PIL.Image.open(tmp_path / "val2017/b.jpg").rotate(30).resize(size).save(tmp_path / "train2017/a.jpg", exif=exif)
    assert (found(tmp_path), found(tmp_path, exif="upright")) == ([("exif_orientation", "a.jpg")], [])
    stored, upright = (load_image(opened(tmp_path, exif=exif).split("train"), 0) for exif in ("stored", "upright"))
    np.testing.assert_array_equal(stored, PIL.Image.open(tmp_path / "train2017/a.jpg"))
    np.testing.assert_array_equal(upright, np.rot90(stored, {3: 2, 6: -1}[orientation]))


@pytest.mark.parametrize("channels", [1, 3])
def test_ten_bit_pixels_use_the_whole_range_on_one_scale(channels, tmp_path):
    import cv2

    ultralytics(tmp_path, cats("ab"), cats("c"))
    for name, peak in {"train/a": 1023, "train/b": 200, "val/c": 600}.items():
        (tmp_path / f"images/{name}.jpg").unlink()
        pixels = np.random.default_rng(peak).integers(0, peak + 1, (32, 64, channels), np.uint16)
        cv2.imwrite(str(tmp_path / f"images/{name}.png"), pixels)
    train = opened(tmp_path).split("train")
    assert (train.decoding.bit_depth, load_image(train, 0).max(), load_image(train, 1).max()) == (10, 255, 50)
    assert read_image(train.path(0), decoding=Decoding(bit_depth=16)).max() == 3


@pytest.mark.parametrize("ink", [0, 255])
def test_ink_on_a_transparent_png_is_visible(ink, tmp_path):
    pixels = np.full((8, 8, 4), ink, np.uint8)
    pixels[..., 3] = np.eye(8) * 255
    PIL.Image.fromarray(pixels).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png")[0, :2, 0].tolist() == [ink, 255 - ink]


def test_sets_of_any_layouts_are_joined_by_class_name(tmp_path):
    coco_2017(tmp_path / "one")
    write_voc(
        tmp_path / "two", tmp_path / "two", {stem: [("Dog", 1, 2, 3, 4), ("fox", 5, 6, 7, 8)] for stem in "abcdefgh"}
    )
    dataset = opened([tmp_path / "one", tmp_path / "two"])
    train, val = dataset.split("train"), dataset.split("val")
    assert dataset.classes == val.classes == ("cat", "dog", "fox")
    assert (len(train) + len(val), np.bincount([*train.labels, *val.labels]).tolist()) == (12, [2, 11, 8])
    assert {val.path(index).parent.name for index in range(len(val))} == {"val2017", "two"}
    assert len(set(val.image_ids.tolist())) == len(val)
    assert kinds(check(dataset, False).problems) == [
        ("class_not_in_every_set", "one"),
        ("class_not_in_every_set", "two"),
        ("class_spelling", "Dog"),
    ]


@pytest.mark.parametrize(
    ("choice", "classes", "names"),
    [
        (["dog"], ("dog",), ["dog"]),
        (["dog", "cat"], ("dog", "cat"), ["dog", "cat"]),
        ({"cat": "kitten"}, ("kitten", "dog"), ["dog", "kitten"]),
        ({"cat": "pet", "Dog": "pet"}, ("pet",), ["pet", "pet"]),
        ({"dog": None}, ("cat",), ["cat"]),
    ],
)
def test_classes_are_kept_renamed_merged_or_dropped(choice, classes, names, tmp_path):
    dataset = opened(coco_2017(tmp_path), classes=choice)
    assert (dataset.classes, [box[0] for box in labels_of(dataset.split("val"))["d"]]) == (classes, names)


def test_a_mistyped_class_is_refused(tmp_path):
    with pytest.raises(SsdError, match="names 'dgo', which is no class of the data: did you mean 'dog'"):
        opened(coco_2017(tmp_path), classes=["dgo"]).split("train")


def disturb(root, rng):
    """Rename, move, duplicate or delete a few files. Returns what each file that is left was called at first."""
    origins = {path: path for path in sorted(root.rglob("*")) if path.is_file()}
    for _ in range(rng.randint(1, 4)):
        path = rng.choice([path for path in sorted(origins) if path.suffix in (".jpg", ".txt", ".xml")])
        folders = [*sorted({each.parent for each in origins}), root / "misc"]
        name = rng.choice(
            [path.name, path.name.upper(), f"{path.stem} (1){path.suffix}", f"x{rng.randrange(99)}{path.suffix}"]
        )
        target = rng.choice([path.parent, rng.choice(folders)]) / name
        action = rng.choice(["move", "move", "copy", "delete"])
        if action != "delete" and not target.exists():
            target.parent.mkdir(exist_ok=True)
            shutil.copy(path, target)
            origins[target] = origins[path]
        if action != "copy" and (action == "delete" or target != path):
            path.unlink()
            del origins[path]
    return origins


@pytest.mark.parametrize("build", LAYOUTS)
def test_no_box_is_lost_without_a_problem_that_names_it(build, tmp_path):
    loaded = [loads_with_no_box_lost(build, seed, tmp_path / str(seed)) for seed in range(60)]
    assert sum(loaded) >= 30  # or refusing every folder would pass


def loads_with_no_box_lost(build, seed, tmp_path):
    boxes = {f"photo{number:02}": [(("cat", "dog")[number % 2], number, 2, number + 20, 22)] for number in range(12)}
    root = build(tmp_path / "data", dict(list(boxes.items())[:8]), dict(list(boxes.items())[8:]))
    origins = disturb(root, random.Random(seed))
    try:
        dataset = opened(root)
        problems = check_before_training(dataset, tmp_path).problems
    except SsdError:
        return False
    text = " ".join(f"{problem.file} {problem.detail}" for problem in problems)
    read = {}
    for split in map(dataset.split, ("train", "val")):
        for index in range(len(split)):
            if split.path(index) in origins:
                read.setdefault(origins[split.path(index)].stem, []).extend(
                    split.boxes[split.rows(index)].round(3).tolist()
                )
    for stem, [(_, *box)] in boxes.items():
        files = [path for path, origin in origins.items() if origin.stem == stem]
        # A box whose own file was deleted is no longer in the folder.
        if build is coco_2017 or any(path.suffix != ".jpg" for path in files):
            assert box in read.get(stem, []) or stem in text or any(str(path) in text for path in files), stem
        assert all(each == box for each in read.get(stem, [])), stem
    return True
