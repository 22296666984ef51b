"""Scores that can be believed: a family of images is never on both sides."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest

from ssd.data import survey
from ssd.data.checks.summary import check
from tests.data.folders import kinds, opened, write


def scene(seed, size=(160, 120)):
    """Smooth random colours."""
    return cv2.resize(
        np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8), size, interpolation=cv2.INTER_CUBIC
    )


def save(path, pixels, box=(0.5, 0.5, 0.3, 0.3), label=0, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(np.ascontiguousarray(pixels)).save(path, **options)
    write(path.with_suffix(".txt"), " ".join(map(str, (label, *box))))


def sides(root, **values):
    dataset = opened(root, **values)
    return [
        {str(Path(path).relative_to(root)) for path in dataset.split(name).path_names()} for name in ("train", "val")
    ]


def pan(folder, frames, name, seed=0, label=0):
    """A camera that moves two pixels a frame."""
    world = cv2.resize(
        np.random.default_rng(seed).integers(0, 256, (5, 6 + frames // 12, 3), np.uint8), (160 + 2 * frames, 120)
    )
    for number in range(frames):
        save(folder / name.format(number), world[:, 2 * number : 2 * number + 160], label=label)


COPIES = {
    "bytes": lambda pixels, seed: (pixels, {}),
    "re-encoded": lambda pixels, seed: (pixels, {"quality": 35}),
    "resized": lambda pixels, seed: (cv2.resize(pixels, (90, 90), interpolation=cv2.INTER_AREA), {}),
    "mirrored": lambda pixels, seed: (pixels[:, ::-1], {}),
}


@pytest.mark.parametrize("how", COPIES)
@pytest.mark.parametrize("seed", range(3))
def test_copies_under_other_names_land_on_one_side(how, seed, tmp_path):
    for number in range(30):
        save(tmp_path / f"first{number}.jpg", scene(number))
        pixels, options = COPIES[how](scene(number), number)
        save(tmp_path / f"other/{7 * number % 30}-{number}.jpg", pixels, **options)
    train, val = (
        {name.removesuffix(".jpg").rpartition("-")[2].removeprefix("first") for name in side}
        for side in sides(tmp_path, split_seed=seed)
    )
    assert not train & val and len(train | val) == 30 and 2 <= len(val) <= 12


def test_roboflows_siblings_land_on_one_side_however_unlike(tmp_path):
    for number in range(90):
        save(tmp_path / f"photo{number // 3}_jpg.rf.{number:032x}.jpg", scene(number))
    train, val = ({name.partition("_")[0] for name in side} for side in sides(tmp_path))
    assert not train & val and 2 <= len(val) <= 12


@pytest.mark.parametrize("seed", range(4))
def test_each_of_several_videos_is_on_one_side(seed, tmp_path):
    for video in range(5):
        pan(tmp_path, 20, f"{'abcde'[video]}_{{}}.jpg", video)
    train, val = ({name[0] for name in side} for side in sides(tmp_path, split_seed=seed))
    assert not train & val and 1 <= len(val) <= 2


@pytest.mark.parametrize("name", ["{}.jpg", "clip_frame_{:04}.jpg"])
def test_one_long_video_is_held_out_in_blocks_with_gaps(name, tmp_path):
    pan(tmp_path, 250, name)
    train, val = (
        np.array(sorted(int("".join(filter(str.isdigit, each))) for each in side)) for side in sides(tmp_path)
    )
    assert (len(val), (np.diff(val) > 1).sum() + 1) == (50, 2)
    assert np.abs(train[:, None] - val).min() > 5
    assert (
        len(train)
        + len(val)
        + len([kind for kind, _ in kinds(check(opened(tmp_path), False).problems) if kind == "between_blocks"])
        == 250
    )


def test_a_class_that_has_one_video_is_on_both_sides(tmp_path):
    for video in range(4):
        pan(tmp_path / str(video), 30, "{}.jpg", video, label=video)
    dataset = opened(tmp_path)
    assert [len(set(dataset.split(name).labels)) for name in ("train", "val")] == [4, 4]


def test_other_events_before_a_fixed_camera_are_no_copies(tmp_path):
    for number in range(30):
        pixels, left = scene(0), 5 * number
        pixels[60:64, left : left + 4] = 255
        save(
            tmp_path / ("val" if number % 5 == 0 else "train") / f"{number}.png",
            pixels,
            ((left + 2) / 160, 62 / 120, 1 / 40, 1 / 30),
        )
    train, val = sides(tmp_path)
    assert len(val) == 6 and len(train) >= 14  # only where the object has hardly moved


def test_images_that_a_given_split_shares_leave_train_and_are_counted(tmp_path):
    for number in range(10):
        save(tmp_path / f"train/{number}.jpg", scene(number))
    shutil.copy(tmp_path / "train/0.jpg", write(tmp_path / "val/same.txt", "0 .1 .1 .1 .1").with_suffix(".jpg"))
    save(tmp_path / "val/smaller.png", scene(1, (80, 60)))
    save(tmp_path / "val/new.jpg", scene(99))
    save(tmp_path / "test/again.png", scene(2))
    train, val = sides(tmp_path)
    assert (train, len(val)) == ({f"train/{number}.jpg" for number in range(3, 10)}, 3)
    named = [name for kind, name in kinds(check(opened(tmp_path), False).problems) if kind == "duplicate_image"]
    assert named == ["0.jpg", "1.jpg", "2.jpg"]
    assert len(sides(tmp_path, as_given=True)[0]) == 10


@pytest.mark.parametrize("copied", [False, True])
def test_where_val_is_train_images_are_held_out(copied, tmp_path):
    for number in range(30):
        save(tmp_path / f"train/{number}.jpg", scene(number))
    if copied:
        shutil.copytree(tmp_path / "train", tmp_path / "val")
    write(tmp_path / "data.yaml", f"train: train\nval: {'val' if copied else 'train'}\nnames: [cat]")
    train, val = ({Path(name).name for name in side} for side in sides(tmp_path))
    assert not train & val and len(train | val) == 30 and 2 <= len(val) <= 12
    assert kinds(check(opened(tmp_path), False).problems) == [("val_is_train", "val")]


def test_no_image_changes_sides_when_a_folder_with_the_same_names_is_added(tmp_path):
    def add(folder, first):
        for number in range(20):
            save(tmp_path / f"{folder}/{number:04}.jpg", scene(first + number))

    add("north", 0)
    add("south", 100)
    before = sides(tmp_path)
    add("east", 200)
    assert all(old <= new for old, new in zip(before, sides(tmp_path), strict=True))


def test_images_are_looked_at_once_until_they_change_and_the_cache_is_elsewhere(tmp_path, monkeypatch):
    for number in range(6):
        save(tmp_path / f"{number}.jpg", scene(number))
    listing = set(tmp_path.iterdir())
    sides(tmp_path)
    looked, look_at = [], survey._look_at
    monkeypatch.setattr(survey, "_look_at", lambda paths: looked.extend(paths) or look_at(paths))
    save(tmp_path / "3.jpg", scene(50))
    sides(tmp_path)
    assert (looked, set(tmp_path.iterdir())) == ([str(tmp_path / "3.jpg")], listing)


def test_a_cache_that_cannot_be_written_changes_nothing(tmp_path, monkeypatch):
    for number in range(9):
        save(tmp_path / f"data/{number}.jpg", scene(number))
    expected = sides(tmp_path / "data")
    monkeypatch.setenv("XDG_CACHE_HOME", str(write(tmp_path / "a file", "")))
    assert sides(tmp_path / "data") == expected
