"""Folders in which a label could reach the wrong image or class."""

import numpy as np
import PIL.Image
import PIL.ImageDraw
import pytest

from ssd.data.checks.summary import check, refusal
from ssd.data.unlabelled import without_partly_labelled
from ssd.errors import SsdError
from tests.data.folders import SIZE, kinds, opened, voc_document, voc_object, write, write_images, write_json

ROW, STEMS = " 0.5 0.5 0.5 0.5\n", ["0", "1", "2"]


def write_labels(folder, label, stems=STEMS, row=ROW):
    for stem in stems:
        write(folder / f"{stem}.txt", f"{label}{row}")


def names_by_folder(split):
    owners = split.box_images()
    return {
        (split.path(index).parent.name, split.classes[label]) for index, label in zip(owners, split.labels, strict=True)
    }


def test_one_split_of_an_export_has_the_exports_names(tmp_path):
    write_images(tmp_path / "test/images", STEMS)
    write_labels(tmp_path / "test/labels", 1)
    write(tmp_path / "data.yaml", "train: ../train/images\ntest: ../test/images\nnames: [cat, dog]\n")
    assert names_by_folder(opened(tmp_path / "test").split("all")) == {("images", "dog")}


def test_each_folder_takes_the_labels_that_are_named_after_it(tmp_path):
    for label, name in enumerate(["day", "night"]):
        write_images(tmp_path / name, STEMS)
        write_labels(tmp_path / f"{name}_labels", label)
    write_images(tmp_path / "dusk", STEMS)
    write(tmp_path / "classes.txt", "cat\ndog\n")
    assert names_by_folder(opened(tmp_path).split("all")) == {("day", "cat"), ("night", "dog")}


def test_labels_that_fit_two_folders_alike_are_refused(tmp_path):
    for name in ("photos", "more"):
        write_images(tmp_path / name, STEMS)
    write_labels(tmp_path / "txt", 0)
    with pytest.raises(SsdError, match="fit the images of both"):
        opened(tmp_path).split("all")


@pytest.mark.parametrize("stray", ["images/9.xml", "images/9.txt"])
def test_an_image_whose_labels_lie_elsewhere_is_not_background(stray, tmp_path):
    write_images(tmp_path / "images", [*STEMS, "9"])
    write_labels(tmp_path / "labels", 0)
    write(tmp_path / stray, f"0{ROW}")
    split = opened(tmp_path, layout="yolo").given("train")
    assert len(split) == 3 and ("unlabelled_image", "9.jpg") in kinds(split.problems)


def test_ultralytics_own_predictions_are_not_trained_on(tmp_path):
    for folder, stems in ((tmp_path, STEMS), (tmp_path / "runs/detect/predict", ["drawn"])):
        write_images(folder, stems)
        write_labels(folder, 0, stems)
    assert len(opened(tmp_path).split("all")) == 3


def test_a_pose_row_is_its_box(tmp_path):
    write_images(tmp_path, STEMS)
    write_labels(tmp_path, 0, row=" .5 .5 .5 .5 .4 .4 2 .6 .6 2\n")
    np.testing.assert_allclose(opened(tmp_path).split("all").boxes[0], np.tile(SIZE, 2) * [0.25, 0.25, 0.75, 0.75])


def write_coco_with(root, annotations, categories):
    write_images(root, map(str, range(6)))
    images = [{"id": number, "file_name": f"{number}.jpg"} for number in range(6)]
    boxes = [{"image_id": image, "category_id": category, "bbox": [2, 2, 9, 9]} for image, category in annotations]
    listed = [{"id": key, "name": f"class {key}"} for key in categories]
    write_json(root / "a.json", {"images": images, "annotations": boxes, "categories": listed})


@pytest.mark.parametrize(("used", "listed"), [((1, 2), (0, 1)), ((0, 1), (1, 2))])
def test_coco_categories_that_are_off_by_one_are_refused(used, listed, tmp_path):
    write_coco_with(tmp_path, [(number, used[number % 2]) for number in range(6)], listed)
    with pytest.raises(SsdError, match=f"count categories from {used[0]}"):
        opened(tmp_path).split("all")


def test_coco_images_whose_boxes_name_no_image_are_not_background(tmp_path):
    write_coco_with(tmp_path, [(0, 1), (1, 1), (2, 1), (3, 1), ("4.jpg", 1), ("5.jpg", 1)], [1])
    assert len(without_partly_labelled(opened(tmp_path).given("train"))) == 4


def test_a_tables_boxes_in_another_form_are_refused_and_then_read(tmp_path):
    write_images(tmp_path, STEMS)
    corners = [SIZE[0] // 2, SIZE[1] // 2, SIZE[0] - 2, SIZE[1] - 2]
    rows = (f'{stem}.jpg,cat,"{corners}",{side}\n' for stem, side in zip(STEMS, ["train", "val", "val"], strict=True))
    write(tmp_path / "a.csv", "image,class,bbox,subset\n" + "".join(rows))
    with pytest.raises(SsdError, match="look like corners"):
        opened(tmp_path).split("all")
    assert opened(tmp_path, coco_boxes="xyxy").given("val").boxes.tolist() == [corners] * 2


def test_voc_boxes_in_fractions_are_refused(tmp_path):
    write_images(tmp_path, STEMS)
    for stem in STEMS:
        write(tmp_path / f"{stem}.xml", voc_document(f"{stem}.jpg", [voc_object("cat", 0.2, 0.2, 0.7, 0.7)]))
    assert "look like fractions" in refusal(check(opened(tmp_path), thorough=False))


def write_video(root, name_of, count=40):
    ground = PIL.Image.fromarray(np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)).resize((320, 240))
    for number in range(count):
        frame, left = ground.copy(), 10 + abs(number * 14 % 520 - 260)
        PIL.ImageDraw.Draw(frame).rectangle([left, 40 + 2 * number, left + 30, 70 + 2 * number], fill="red")
        write(root / f"{name_of(number)}.txt", f"0 {(left + 15) / 320} {(55 + 2 * number) / 240} 0.1 0.12\n")
        frame.save(root / f"{name_of(number)}.jpg")


@pytest.mark.parametrize(
    "name_of",
    [
        lambda number: f"frame_{number:04}_cam1",
        lambda number: f"{number * 2654435761 % 16**8:08x}-frame_{number:04}",
        lambda number: f"vlcsnap-2024-01-01-12h00m{number:02}s{number * 137 % 1000:03}",
    ],
    ids=["a later number", "Label Studio's prefix", "a time stamp"],
)
def test_a_videos_frames_are_held_out_as_a_block_however_they_are_named(name_of, tmp_path):
    write_video(tmp_path, name_of)
    dataset = opened(tmp_path)
    numbers = {f"{name_of(number)}.jpg": number for number in range(40)}
    paths = (dataset.split(name).path_names() for name in ("train", "val"))
    train, val = ([numbers[path.rpartition("/")[2]] for path in side] for side in paths)
    assert np.abs(np.subtract.outer(train, val)).min() > 1


def test_a_given_split_that_shares_a_video_is_named(tmp_path):
    write_video(tmp_path, lambda number: f"{'valid' if number % 5 == 2 else 'train'}/clip_mp4-{number}")
    assert ("shared_video", "val") in kinds(opened(tmp_path).split("val").problems)


def test_roboflow_names_link_photos_only_within_a_project(tmp_path):
    for project, splits in {"one": ["train"], "two": ["valid"]}.items():
        stems = [f"{number}_jpg.rf.{project * 4}" for number in range(6)]
        for folder, own in ((splits[0], stems), ("valid" if project == "one" else "train", [f"only-{project}"])):
            write_images(tmp_path / project / folder, own)
            write_labels(tmp_path / project / folder, 0, own)
    assert len(opened([tmp_path / "one", tmp_path / "two"]).split("train")) == 7
