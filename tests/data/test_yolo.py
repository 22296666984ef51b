from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import pytest

from ssd.data.layouts.finder import ImageFinder
from ssd.errors import SsdError
from tests.data.folders import TRAIN, kinds, labels_of, opened, ultralytics, write, write_yolo


@pytest.fixture
def root(tmp_path):
    return ultralytics(tmp_path)


@pytest.mark.parametrize(
    "row",
    [
        "1 0.25 0.5 0.5 0.25 0.75 0.6 0.4 0.875",  # a polygon
        "1 0.5 0.5625 0.5 0.625 0.93",  # with a confidence
        "1.0\t5e-1   0.5625 .5 0.625  # checked",
    ],
)
def test_other_forms_of_a_row_give_the_same_box(row, root):
    write(root / "labels/train/b.txt", row)
    assert labels_of(opened(root).split("train")) == TRAIN


def test_keypoints_are_not_taken_for_a_polygon(root):
    write(root / "data.yaml", "kpt_shape: [2, 2]\nnames: [cat, dog]")
    write(root / "labels/train/b.txt", "1 0.5 0.5625 0.5 0.625 0.1 0.1 0.9 0.9")
    assert labels_of(opened(root).split("train")) == TRAIN


def test_an_empty_or_absent_label_file_means_background(root):
    (root / "labels/train/b.txt").unlink()
    split = opened(root).split("train")
    assert (labels_of(split), split.problems) == (TRAIN | {"b": []}, ())


@pytest.mark.parametrize(
    "row", ["2 .5 .5 .1 .1", "-1 .5 .5 .1 .1", "0 .5 .5 .1", "0 0,5 0,5 0,1 0,1", "cat .5 .5 .1 .1"]
)
def test_a_bad_row_is_left_out_and_named(row, root):
    file = root / "labels/train/b.txt"
    write(file, f"{file.read_text()}\n{row}")
    split = opened(root).split("train")
    assert (labels_of(split), kinds(split.problems)) == (TRAIN, [("bad_record", "b.jpg")])
    assert split.problems[0].detail.startswith("b.txt, line 3, is left out")


def test_a_label_file_that_is_not_text_is_not_background(root):
    (root / "labels/train/b.txt").write_text("1 .5 .5 .1 .1", encoding="utf-16")
    split = opened(root).split("train")
    assert (list(labels_of(split)), kinds(split.problems)) == (["a", "c"], [("unreadable_annotation", "b.txt")])


def test_names_stay_as_written_and_keep_their_numbers(root):
    write(root / "data.yaml", "names:\n  0: no\n  1: 007\n  5: 猫\n")
    split = opened(root).split("train")
    assert (split.classes, split.category_ids) == (("no", "007", "猫"), (0, 1, 5))


def test_image_ids_differ_where_stems_repeat(root):
    write_yolo(root / "labels/train/night", root / "images/train/night", {"a": TRAIN["b"]})
    split = opened(root).split("train")
    assert split.image_ids.tolist() == ["a.jpg", "b.jpg", "c.jpg", "night/a.jpg"]
    assert split.boxes[split.rows(3)].tolist() == [[16, 8, 48, 28]]


def test_data_yaml_may_point_outside_its_own_folder(root):
    write(root / "config/pets.yaml", "train: ../images/train\nval: ../images/val\nnames: [cat, dog]")
    assert labels_of(opened(root / "config").split("train")) == TRAIN


def test_a_declared_folder_that_is_missing_is_named(root, caplog):
    write(root / "data.yaml", "train: images/train\nval: images/vall\nnames: [cat, dog]")
    opened(root)
    assert "names images/vall for val, which does not exist" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("names: [[cat], dog]", "must give the class `names`"),
        ("names: {0: cat, 1: }", "must give the class `names`"),
        ("names: [cat, cat]", "two classes called 'cat'"),
        ("names: [cat", "is not valid YAML"),
        ("names: [cat]\ntrain: [images/train, more]", "names more for train, which does not exist"),
    ],
)
def test_a_bad_description_is_refused(text, message, root):
    write(root / "data.yaml", text)
    with pytest.raises(SsdError, match=f"data.yaml.*{message}"):
        opened(root).split("train")


def test_two_different_lists_of_names_need_a_choice(root):
    (root / "data.yaml").rename(root / "one.yaml")
    write(root / "two.yaml", "names: [dog, cat]")
    with pytest.raises(SsdError, match=r"data.names=FILE"):
        opened(root)
    assert opened(root, names="two.yaml").classes == ("dog", "cat")


def test_listed_images_have_the_paths_that_labels_are_found_by_on_windows(monkeypatch):
    root = PureWindowsPath(r"C:\data")
    tree = SimpleNamespace(root=root, walk=lambda top: [(top / "images" / "train", ["a.jpg", "b.jpg"])])
    monkeypatch.setattr(Path, "is_file", lambda _: True)
    paths, problems = ImageFinder(tree, root).locate(["./images/train/a.jpg", r"C:\data\images\train\b.jpg"])
    assert (paths, problems) == (["C:/data/images/train/a.jpg", "C:/data/images/train/b.jpg"], [])
