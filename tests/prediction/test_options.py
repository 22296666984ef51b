"""Choosing among detections, and changing NMS without training again."""

import io
import json
import pickle

import numpy as np
import PIL.Image
import pytest
import torch
from torchvision.ops import batched_nms, nms

import ssd
from ssd import api
from ssd.checkpoint import load_detector
from ssd.export.convert import write_model
from ssd.prediction.predictor import Predictor
from tests.prediction.blobs import BlobRuntime, patches

# Scores 1, 0.8 and 0.4. The last two are all but one box.
IMAGE = patches(400, 200, (1, 40, 20, 120, 100, 255), (0, 200, 100, 280, 180, 204), (1, 200, 100, 280, 176, 102))


@pytest.fixture
def model():
    return Predictor(BlobRuntime())


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({}, ["green", "red"]),
        ({"min_score": 0.1}, ["green", "red"]),
        ({"min_score": 0.1, "agnostic": False}, ["green", "red", "green"]),
        ({"min_score": {"red": 0.9}}, ["green"]),
        ({"min_score": {"red": 0.9, "green": np.float32(0.3)}}, ["green", "green"]),
        ({"classes": "red"}, ["red"]),
        ({"classes": np.array([1]), "min_score": 0.1}, ["green", "green"]),
        ({"classes": []}, []),
        ({"max_detections": 1}, ["green"]),
    ],
)
def test_options_choose_among_the_detections(model, options, names):
    assert model.predict(IMAGE, **options).names.tolist() == names


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.predict(IMAGE, classes=["gren"]), "did you mean 'green'"),
        (lambda model: model.predict(IMAGE, classes=[7]), "no class of the model"),
        (lambda model: model.predict(IMAGE, min_score={"blue": 0.5}), "min_score names 'blue'"),
        (lambda model: model.predict(IMAGE, min_score="high"), "min_score"),
        (lambda model: model.predict(IMAGE, min_score=object()), "invalid argument"),
        (lambda model: model.predict(IMAGE, conf=0.5), "unknown field `conf`"),
        (lambda model: model.predict(IMAGE, iou=2), "iou"),
        (lambda model: model.predict("clip.mp4"), "use stream"),
        (lambda model: model.stream(IMAGE), "predict takes one"),
        (lambda model: model.stream(None), "stream takes"),
        (lambda model: model.stream("absent.mp4"), "does not exist"),
        (lambda model: model.predict(IMAGE)["red"], "indexed by numbers"),
        (lambda model: model.predict(IMAGE).draw("photo.jpg"), "uint8 RGB"),
        (lambda model: next(model.stream(iter([IMAGE]))).crops(), "pass it as image="),
        (lambda _: ssd.load(None), "takes the path"),
    ],
)
def test_bad_input_is_one_line(model, call, message):
    with pytest.raises(ssd.SsdError, match=message):
        call(model)


def test_detections_are_indexed_masked_and_turned_into_records_crops_and_pictures(model, tmp_path):
    PIL.Image.fromarray(IMAGE).save(tmp_path / "a.png")
    found = pickle.loads(pickle.dumps(model.predict(tmp_path / "a.png")))
    assert repr(found) == "<Detections: 1 green, 1 red>"
    assert (
        found[found.names == "red"].records() == found[-1].records() == found[1:].records() == list(found)[1].records()
    )
    assert json.loads(json.dumps(found[0].records())) == [
        {"box": [40, 20, 120, 100], "score": 1, "label": 1, "name": "green"}
    ]
    np.testing.assert_array_equal(found.crops()[0], IMAGE[20:100, 40:120])
    assert (np.asarray(found.draw()) != IMAGE).any() and (np.asarray(found[:0].draw()) == IMAGE).all()
    assert PIL.Image.open(io.BytesIO(found._repr_jpeg_())).size == (400, 200)


def test_a_reversed_view_of_a_bgr_frame_gives_the_same_detections(model):
    assert model.predict(IMAGE[..., ::-1].copy()[..., ::-1]).records() == model.predict(IMAGE).records()


@pytest.fixture(scope="module")
def files(tiny_checkpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for suffix in (".xml", ".onnx", ".pt2"):
        write_model(load_detector(tiny_checkpoint), folder / f"model{suffix}")
    return {".pt": tiny_checkpoint} | {path.suffix: path for path in folder.iterdir()}


@pytest.mark.parametrize("suffix", [".pt", ".xml", ".onnx", ".pt2"])
@pytest.mark.parametrize("iou", [0.1, 0.8])
def test_another_iou_gives_torchvisions_nms_in_every_kind_of_file(files, scenes, suffix, iou):
    photo, model = min(scenes.glob("val/*.jpg")), ssd.load(files[suffix])
    unsuppressed = ssd.load(files[".pt"]).predict(photo, 0.1, iou=1.0, agnostic=False)
    boxes, scores, labels = map(torch.from_numpy, (unsuppressed.boxes, unsuppressed.scores, unsuppressed.labels))
    found = model.predict(photo, 0.1, iou=iou, agnostic=False)
    assert found.scores == pytest.approx(scores[batched_nms(boxes, scores, labels, iou)].numpy(), abs=1e-3)
    assert len(found) != len(model.predict(photo, 0.1, agnostic=False))


def test_export_and_evaluate_take_the_nms_settings(files, scenes, tmp_path):
    settings = {"iou": 0.3, "agnostic": True, "max_detections": 4}
    api.export(files[".pt"], scenes, "export.targets=[onnx]", output_dir=tmp_path / "baked", **settings)
    photo, baked = min(scenes.glob("val/*.jpg")), ssd.load(tmp_path / "baked/model.onnx")
    unsuppressed = ssd.load(files[".pt"]).predict(photo, 0.02, iou=1.0, agnostic=False)
    kept = nms(torch.from_numpy(unsuppressed.boxes), torch.from_numpy(unsuppressed.scores), 0.3)[:4]
    assert baked.predict(photo, 0.02).scores == pytest.approx(unsuppressed.scores[kept], abs=1e-3)

    def ap(weights, name, **changes):
        return api.evaluate(weights, scenes, output_dir=tmp_path / name, **changes).coco["AP"]

    expected = ap(tmp_path / "baked/model.onnx", "a")
    assert ap(files[".pt"], "b", **settings) == pytest.approx(expected, abs=1e-3)
    assert ap(files[".xml"], "c", **settings) == pytest.approx(expected, abs=0.02)
    assert abs(ap(files[".pt"], "d") - expected) > 0.02
    with pytest.raises(ssd.SsdError, match="export its checkpoint again"):
        baked.predict(photo, max_detections=50)


def test_an_open_file_is_one_image(tiny_checkpoint, scenes):
    model, photo = ssd.load(tiny_checkpoint), next(scenes.rglob("*.jpg"))
    with photo.open("rb") as file:
        assert model.predict(file, 0.1).records() == model.predict(bytearray(photo.read_bytes()), 0.1).records() != []
