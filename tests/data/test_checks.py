import json

import pytest

from ssd.data.checks.summary import check, check_before_training
from ssd.errors import SsdError
from tests.data.folders import (
    LAYOUTS,
    TRAIN,
    VAL,
    coco_2017,
    kinds,
    labels_of,
    opened,
    pascal_voc,
    ultralytics,
    write,
    write_images,
    write_voc,
)


def test_clean_data_is_counted(tmp_path):
    check_before_training(opened(coco_2017(tmp_path / "data")), tmp_path)
    result = json.loads((tmp_path / "data_check.json").read_text())
    train = result["splits"]["train"]
    assert (result["classes"], result["problems"]) == (["cat", "dog"], [])
    assert (train["images"], train["boxes"], train["background_images"]) == (3, 3, 1)
    assert train["per_class"] == {"cat": 1, "dog": 2}
    assert train["size_ranges"] == {"small": 2, "medium": 1, "large": 0}
    assert train["box_side_percentiles"]["p50"] == round((32 * 20) ** 0.5, 1)


@pytest.mark.parametrize("build", LAYOUTS)
def test_bad_boxes_are_counted_named_and_cleaned(build, tmp_path):
    bad = {
        "box_outside_image": [("cat", 70, 2, 80, 8)],
        "box_over_edge": [("cat", -8, 2, 80, 8), ("dog", 2, 2, 8, 40)],
        "empty_box": [("cat", 4, 4, 4, 8)],
        "non_finite_box": [("cat", 4, 4, float("nan"), 8)],
        "reversed_box": [("cat", 8, 4, 4, 8)],
    }
    dataset = opened(build(tmp_path, bad))
    problems = check(dataset, thorough=False).problems
    assert kinds(problems) == [(kind, f"{kind}.jpg") for kind in bad]
    assert problems[-1].detail == "2 clipped for training: cat at (-8, 2, 80, 8), ..."
    clipped = {"box_over_edge": [("cat", 0, 2, 64, 8), ("dog", 2, 2, 8, 32)]}
    assert labels_of(dataset.split("train").with_clean_boxes()) == {kind: [] for kind in bad} | clipped


def test_a_wrong_size_and_a_class_without_examples_are_reported(tmp_path):
    write_images(coco_2017(tmp_path, {"b": TRAIN["b"]}) / "val2017", "d", size=(128, 64))
    problems = check(opened(tmp_path), thorough=False).problems
    assert kinds(problems) == [("class_without_examples", "val"), ("size_mismatch", "d.jpg")]


@pytest.mark.parametrize("build", LAYOUTS)
@pytest.mark.parametrize("kept", [0, 900])
def test_an_unreadable_validation_image_is_refused_up_front(build, kept, tmp_path):
    [image] = build(tmp_path / "data").rglob("d.jpg")
    image.write_bytes(image.read_bytes()[:kept])
    with pytest.raises(SsdError, match=r"1 of the val images cannot be used, first .*d.jpg"):
        check_before_training(opened(tmp_path / "data"), tmp_path)
    assert "unreadable_image" in (tmp_path / "data_check.json").read_text()


def test_a_missing_validation_image_or_annotation_is_refused(tmp_path):
    root = pascal_voc(tmp_path / "data", val=VAL | {"e": [], "f": []})
    (root / "JPEGImages/e.jpg").unlink()
    write(root / "Annotations/f.xml", "<annotation>")
    with pytest.raises(SsdError, match="2 of the val images cannot be used"):
        check_before_training(opened(root), tmp_path)


def test_a_few_missing_training_images_pass_and_many_do_not(tmp_path):
    root = coco_2017(tmp_path / "data", {str(number): TRAIN["a"] for number in range(20)})
    for number in range(5):
        (root / f"train2017/{number}.jpg").unlink()
    assert len(check_before_training(opened(root), tmp_path).problems) == 5
    (root / "train2017/5.jpg").unlink()
    with pytest.raises(SsdError, match="6 of the train images cannot be used"):
        check_before_training(opened(root), tmp_path)


def test_a_truncated_training_image_is_named_at_start_up(tmp_path):
    image = coco_2017(tmp_path) / "train2017/a.jpg"
    image.write_bytes(image.read_bytes()[:900])
    assert kinds(check(opened(tmp_path), thorough=False).problems) == [("unreadable_image", "a.jpg")]


def test_yolo_rows_in_pixels_are_refused(tmp_path):
    write(ultralytics(tmp_path / "data", {"a": []}) / "labels/train/a.txt", "0 20 10 8 8")
    with pytest.raises(SsdError, match=r"the train split has no usable box.*look like pixels"):
        check_before_training(opened(tmp_path / "data"), tmp_path)


def test_a_held_out_split_is_saved_with_the_run(tmp_path):
    write_voc(tmp_path / "data", tmp_path / "data", {str(number): TRAIN["a"] for number in range(10)})
    check_before_training(opened(tmp_path / "data"), tmp_path)
    saved, later = json.loads((tmp_path / "split.json").read_text()), opened(tmp_path / "data")
    for name in ("train", "val"):
        assert saved[name] == [f"{stem}.jpg" for stem in labels_of(later.split(name))]
