import cv2
import numpy as np
import PIL.Image
import pytest

from ssd.prediction.files import FilePredictor
from ssd.prediction.predictor import Predictor
from ssd.prediction.sources import find_sources
from tests.prediction.blobs import BlobRuntime, patches


def predict(source, drawn_dir):
    predictor, unreadable = Predictor(BlobRuntime()), []
    files = FilePredictor(predictor.stream, predictor.classes, drawn_dir, unreadable.append)
    return list(files(find_sources(source))), unreadable


def write_clip(path, frames):
    """A red patch that moves 4 pixels a frame."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 12, (200, 100))
    for number in range(frames):
        writer.write(patches(200, 100, (0, 4 * number, 32, 4 * number + 32, 64, 255))[..., ::-1].copy())
    writer.release()


def test_each_result_stays_with_its_file_when_some_are_unreadable(tmp_path):
    (source := tmp_path / "in").mkdir()
    for number in range(9):
        image = patches(200, 100, (0, 20 * number, 40, 20 * number + 20, 60, 255))
        PIL.Image.fromarray(image).save(source / f"{number}.png")
    PIL.Image.fromarray(patches(50, 50)).save(source / "0.jpg")
    for name in ("3.png", "clip.mp4"):
        (source / name).write_bytes(b"not media")
    (blank, *rest), unreadable = predict(source, tmp_path / "drawn")

    assert [problem.file for problem in unreadable] == [str(source / "3.png"), str(source / "clip.mp4")]
    assert (blank.width, blank.detections) == (50, [])
    good = [0, 1, 2, 4, 5, 6, 7, 8]
    assert [(each.file, each.detections[0].box) for each in rest] == [
        (str(source / f"{n}.png"), [20 * n, 40, 20 * n + 20, 60]) for n in good
    ]
    assert {path.name for path in (tmp_path / "drawn").iterdir()} == {"0.jpg", *(f"{n}.png.jpg" for n in good)}
    outline = np.asarray(PIL.Image.open(tmp_path / "drawn" / "4.png.jpg"))[59, 85:95]
    assert outline[:, 1].min() > 100


def test_a_video_gives_each_frame_in_rgb_and_a_drawn_copy(tmp_path):
    write_clip(tmp_path / "é:1.avi", 10)
    frames, unreadable = predict(tmp_path / "é:1.avi", tmp_path / "drawn")
    assert unreadable == []
    assert [(each.frame, each.detections[0].name) for each in frames] == [(n, "red") for n in range(10)]
    assert [each.detections[0].box[0] for each in frames] == pytest.approx(range(0, 40, 4), abs=2)
    drawn = cv2.VideoCapture(str(tmp_path / "drawn" / "é:1.avi.mp4"))
    assert (drawn.get(cv2.CAP_PROP_FRAME_COUNT), drawn.get(cv2.CAP_PROP_FPS)) == (10, 12)
    assert drawn.read()[1][48, 16].tolist() == pytest.approx([0, 0, 255], abs=20)


def test_a_truncated_video_is_reported_and_its_frames_are_kept(tmp_path):
    write_clip(clip := tmp_path / "clip.avi", 30)
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    frames, [problem] = predict(clip, None)
    assert 0 < len(frames) < 30
    assert f"ends after {len(frames)} of its 30 frames" in problem.reason
    assert list(tmp_path.iterdir()) == [clip]
