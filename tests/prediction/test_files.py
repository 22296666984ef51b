import csv
import json
import resource
import signal
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest

from ssd.cli import predict as command
from ssd.config.compose import compose
from ssd.data.checks.summary import check
from ssd.errors import SsdError
from ssd.prediction.predictor import Predictor
from tests.data.folders import opened
from tests.prediction.blobs import BlobRuntime, patches


@pytest.fixture
def predict(monkeypatch, tmp_path):
    """The command, with a detector whose answers are known. It gives `predictions.json`."""
    monkeypatch.setattr(command, "load", lambda *_, **__: Predictor(BlobRuntime()))

    def run(source, *words, out="out"):
        words = [f"source={source}", f"output_dir={(out and tmp_path / out) or 'null'}", *words]
        return json.loads(command.run(compose("predict", words)).file.read_bytes())

    return run


def save(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(image).save(path)


def write_clip(path, frames, codec="MJPG"):
    """A red patch that moves 4 pixels a frame."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 25, (200, 100))
    for number in range(frames):
        writer.write(patches(200, 100, (0, 4 * number, 32, 4 * number + 32, 64, 255))[..., ::-1].copy())
    writer.release()
    return path


def frames_in(path):
    capture = cv2.VideoCapture(str(path))
    return list(iter(lambda: capture.grab(), False))


def test_each_result_stays_with_its_file_when_some_are_unreadable(predict, tmp_path):
    source = tmp_path / "in"
    for number in range(9):
        save(source / f"{number}.png", patches(200, 100, (0, 20 * number, 40, 20 * number + 20, 60, 255)))
    save(source / "0.jpg", patches(50, 50))
    for name in ("3.png", "clip.mp4", "raw.dng"):
        (source / name).write_bytes(b"not media")
    document = predict(source)

    blank, *rest = document["images"]
    assert [each["file"] for each in document["unreadable"]] == [
        str(source / n) for n in ("3.png", "raw.dng", "clip.mp4")
    ]
    assert "no decoder for .dng" in document["unreadable"][1]["reason"]
    assert (blank["width"], blank["detections"]) == (50, [])
    good = [0, 1, 2, 4, 5, 6, 7, 8]
    assert [(each["file"], each["detections"][0]["box"]) for each in rest] == [
        (str(source / f"{n}.png"), [20 * n, 40, 20 * n + 20, 60]) for n in good
    ]
    assert {path.name for path in (tmp_path / "out/drawn").iterdir()} == {"0.jpg", *(f"{n}.png.jpg" for n in good)}
    outline = np.asarray(PIL.Image.open(tmp_path / "out/drawn/4.png.jpg"))[59, 85:95]
    assert outline[:, 1].min() > 100


def test_a_video_gives_each_frame_in_rgb_and_a_drawn_copy(predict, tmp_path):
    document = predict(write_clip(tmp_path / "é:1.avi", 10))
    frames = document["images"]
    assert document["unreadable"] == []
    assert [(each["frame"], each["detections"][0]["name"]) for each in frames] == [(n, "red") for n in range(10)]
    assert [each["detections"][0]["box"][0] for each in frames] == pytest.approx(range(0, 40, 4), abs=2)
    drawn = cv2.VideoCapture(str(tmp_path / "out/drawn/é:1.avi.mp4"))
    assert (drawn.get(cv2.CAP_PROP_FRAME_COUNT), drawn.get(cv2.CAP_PROP_FPS)) == (10, 25)
    assert drawn.read()[1][48, 16].tolist() == pytest.approx([0, 0, 255], abs=20)


def test_a_truncated_video_is_reported_and_its_frames_are_kept(predict, tmp_path):
    clip = write_clip(tmp_path / "clip.avi", 30)
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    document = predict(clip, "draw=false")
    assert 0 < len(document["images"]) < 30
    assert f"ends after {len(document['images'])} of its 30 frames" in document["unreadable"][0]["reason"]


def test_every_container_in_a_folder_is_read(predict, tmp_path):
    (tmp_path / "clips").mkdir()
    for name, codec in {"a.mp4": "mp4v", "b.ts": "mp4v", "c.flv": "FLV1", "d.asf": "WMV2"}.items():
        write_clip(tmp_path / "clips" / name, 6, codec)
    (tmp_path / "clips/script.ts").write_text("let x = 1;")
    document = predict(tmp_path / "clips")
    assert (len(document["images"]), document["unreadable"]) == (24, [])
    assert [len(frames_in(path)) for path in (tmp_path / "out/drawn").iterdir()] == [6] * 4


@pytest.mark.parametrize("source", [".", "**/*.*"])
@pytest.mark.parametrize("outputs", [[None] * 3, ["first", "second", "third"]])
def test_its_own_results_are_never_its_input(predict, tmp_path, monkeypatch, source, outputs):
    monkeypatch.chdir(tmp_path)
    for number in range(5):
        save(tmp_path / f"{number}.png", patches(50, 50))
    assert [len(predict(source, "format=yolo", out=out)["images"]) for out in outputs] == [5, 5, 5]


def test_no_two_images_share_a_drawn_file(predict, tmp_path):
    for name in ("a.png", "a.png.jpg", "A.PNG"):
        save(tmp_path / "in" / name, patches(50, 50))
    predict(tmp_path / "in")
    assert len({path.name.lower() for path in (tmp_path / "out/drawn").iterdir()}) == 3


def test_a_full_disk_is_an_error_and_leaves_no_broken_video(predict, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # each frame's record holds the path, and only the video should exceed the limit
    clip, before = write_clip(Path("clip.avi"), 40), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8_000, before[1]))
    try:
        with pytest.raises(SsdError, match="cannot write the video"):
            predict(clip)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert list((tmp_path / "out/drawn").iterdir()) == []
    assert not any(json.loads(file.read_bytes())["complete"] for file in tmp_path.glob("out/*.json"))


def test_sigterm_leaves_a_playable_video_and_valid_json(predict, tmp_path, monkeypatch):
    execute, calls = BlobRuntime._execute, []

    def terminated(self, batch):
        calls.append(batch)
        if len(calls) == 7:
            signal.raise_signal(signal.SIGTERM)
        return execute(self, batch)

    monkeypatch.setattr(BlobRuntime, "_execute", terminated)
    with pytest.raises(KeyboardInterrupt):
        predict(write_clip(tmp_path / "clip.avi", 40), "format=coco")
    document = json.loads((tmp_path / "out/predictions.json").read_bytes())
    assert not document["complete"] and 0 < len(document["images"]) < 40
    assert len(frames_in(tmp_path / "out/drawn/clip.avi.mp4")) == len(document["images"])
    assert len(opened(tmp_path / "out/dataset").split("all")) == 18


@pytest.mark.parametrize("format", ["coco", "yolo", "voc"])
def test_predictions_load_back_as_a_data_set_with_equal_boxes(predict, tmp_path, format):
    images = {
        "north/a b.png": patches(300, 200, (0, 33, 22, 123, 104, 255), (1, 150, 100, 270, 180, 250)),
        "south/a b.png": patches(200, 100, (1, 20, 10, 80, 70, 140)),  # just over the threshold
        "south/b.bmp": patches(100, 100),
    }
    for name, image in images.items():
        save(tmp_path / "in" / name, image)
    document = predict(tmp_path / "in", f"format={format}")
    dataset = opened(tmp_path / "out/dataset")
    split = dataset.split("all")
    assert dataset.layout == format
    for index, image in enumerate(document["images"]):
        assert split.path(index).read_bytes() == Path(image["file"]).read_bytes()
        boxes = np.reshape([found["box"] for found in image["detections"]], (-1, 4))
        assert split.boxes[split.rows(index)] == pytest.approx(boxes, abs=1e-3)
        assert [split.classes[label] for label in split.labels[split.rows(index)]] == [
            found["name"] for found in image["detections"]
        ]
    assert {problem.kind for problem in check(dataset, thorough=True).problems} - {"class_without_examples"} == {
        "model_labelled"
    }
    review = list(csv.DictReader((tmp_path / "out/dataset/review.csv").read_text().splitlines()))
    assert [row["image"] for row in review] == ["south_a_b.png", "north_a_b.png", "south_b.bmp"]
