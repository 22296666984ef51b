import json

import numpy as np
import openvino as ov
import PIL.Image
import pytest
import torch
import torchvision
import transformers
import yaml
from openvino import opset8

import ssd
from ssd import api
from ssd.cli.main import main
from ssd.core.class_lists import NO_CLASS, coco_classes_by_id
from ssd.data.synthetic import CLASSES
from ssd.errors import SsdError
from ssd.runtimes import open_runtime
from tests.runtimes.foreign import raw_yolo_rows, write_fixed, write_yolo

PHOTO = np.asarray(PIL.Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)).resize((96, 64)))
RUNTIMES = ["onnxruntime", "openvino"]
pytestmark = pytest.mark.filterwarnings("ignore")  # the tracer's


def detect(path, image=PHOTO, **options):
    runtime = open_runtime(path, **options)
    [found] = runtime.detect([image])
    return found, np.array(runtime.spec.classes)[found.labels].tolist()


def floats(*values):
    return np.array(values, np.float32)


def test_the_coco_names_are_torchvisions():
    theirs = torchvision.models.detection.SSD300_VGG16_Weights.COCO_V1.meta["categories"]
    assert coco_classes_by_id() == [NO_CLASS, *theirs[1:]]


def test_torchvisions_export_gives_torchvisions_detections(tmp_path):
    torch.manual_seed(0)
    model = torchvision.models.detection.ssdlite320_mobilenet_v3_large(
        weights_backbone=None, num_classes=4, detections_per_img=20
    )
    image = torchvision.transforms.functional.to_tensor(PHOTO)
    with torch.no_grad():
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0  # so that one pass fits them, and the scores differ from box to box
        model.head(list(model.backbone(torch.rand(4, 3, 320, 320) * 2 - 1).values()))
        [wanted] = model.eval()([image])
    torch.onnx.export(model, ([image],), tmp_path / "ssdlite.onnx", dynamo=False, opset_version=17)
    found, names = detect(tmp_path / "ssdlite.onnx", adapter={"classes": [None, "a", "b", "c"]})
    assert len(found) == 20 and wanted["scores"].std() > 1e-4
    np.testing.assert_allclose(found.scores, wanted["scores"], atol=1e-4)
    np.testing.assert_allclose(found.boxes[:5], wanted["boxes"][:5], atol=0.05)
    assert names[:5] == [" abc"[label] for label in wanted["labels"][:5]]


@pytest.fixture(scope="module")
def detr(tmp_path_factory):
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"])
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
    labels = {0: NO_CLASS, 1: "cat", 2: "dog"}
    config = transformers.DetrConfig(backbone_config=backbone, num_queries=9, id2label=labels, init_std=0.4, **sizes)
    model = transformers.DetrForObjectDetection(config).eval()
    model.class_labels_classifier.bias.data[0] = -50

    class Exported(torch.nn.Module):
        def forward(self, pixel_values, pixel_mask):
            outputs = self.model(pixel_values, pixel_mask)
            return outputs.logits, outputs.pred_boxes

    wrapper, folder = Exported().eval(), tmp_path_factory.mktemp("detr")
    wrapper.model = model
    names = {"input_names": ["pixel_values", "pixel_mask"], "output_names": ["logits", "pred_boxes"]}
    axes = {"pixel_values": {2: "height", 3: "width"}, "pixel_mask": {1: "height", 2: "width"}}
    example = torch.rand(1, 3, 48, 80), torch.ones(1, 48, 80, dtype=torch.int64)
    torch.onnx.export(wrapper, example, folder / "model.onnx", dynamo=False, dynamic_axes=axes, **names)
    config.save_pretrained(folder)
    return model, folder / "model.onnx"


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("image", [PHOTO, PHOTO[:, :23]], ids=["wide", "narrow"])
def test_detr_gives_the_detections_of_transformers(detr, runtime, image):
    model, path = detr
    processor = transformers.DetrImageProcessorPil(size={"shortest_edge": 40, "longest_edge": 70})
    with torch.no_grad():
        outputs = model(**processor(PIL.Image.fromarray(image), return_tensors="pt"))
    [wanted] = processor.post_process_object_detection(outputs, 0, [image.shape[:2]])
    order = wanted["scores"].argsort(descending=True)
    sizes = {"input": {"shorter_side": 40, "longer_side": 70}}
    found, names = detect(path, image, runtime=runtime, adapter=sizes)
    np.testing.assert_allclose(found.scores, wanted["scores"][order], atol=1e-3)
    np.testing.assert_allclose(found.boxes, wanted["boxes"][order], atol=0.1)
    assert names == [model.config.id2label[label] for label in wanted["labels"][order].tolist()]


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("changes", [{}, {"iou": 0.3}, {"agnostic": True}, {"max_detections": 7}])
def test_a_raw_yolo_head_gets_torchvisions_nms(runtime, changes, tmp_path):
    rows = raw_yolo_rows(seed=1)
    table = torch.from_numpy(rows[0].T)
    boxes = torchvision.ops.box_convert(table[:, :4], "cxcywh", "xyxy")
    scores, labels = table[:, 4:].max(dim=1)
    groups = labels * (not changes.get("agnostic"))
    kept = torchvision.ops.batched_nms(boxes, scores, groups, changes.get("iou", 0.7))
    kept = kept[scores[kept] > 0.001][: changes.get("max_detections", 300)]
    found, _ = detect(write_yolo(tmp_path / "yolo.onnx", rows), runtime=runtime, **changes)
    assert found.labels.tolist() == labels[kept].tolist() and len(kept) < 350
    np.testing.assert_allclose(found.boxes, torchvision.ops.clip_boxes_to_image(boxes[kept], (64, 96)), atol=1e-3)


def test_a_letterbox_is_padded_on_both_sides_and_undone(tmp_path):
    rows = floats([[32, 0, 64, 32, 0.9, 1], [0, 0, 96, 64, 0.5, 2], [0, 0, 0, 0, 0, 0]])
    path, image = write_yolo(tmp_path / "yolo.onnx", rows), np.full((200, 100, 3), (255, 51, 0), np.uint8)
    found, names = detect(path, image)
    assert found.boxes.tolist() == [[0, 0, 100, 100], [0, 0, 100, 200]] and names == ["dog", "bird"]
    pixels = open_runtime(path).prepare(image).pixels
    np.testing.assert_allclose(
        pixels[:, 5, [31, 32, 63, 64]].T * 255, [[114] * 3, *[(255, 51, 0)] * 2, [114] * 3], 1e-5
    )


def test_an_openvino_folder_of_ultralytics_has_its_names_beside_it(tmp_path):
    source = write_fixed(tmp_path / "source.onnx", {"output0": raw_yolo_rows(seed=2, classes=2)})
    ov.save_model(ov.convert_model(source), tmp_path / "yolo.xml", compress_to_fp16=False)
    (tmp_path / "metadata.yaml").write_text(yaml.safe_dump({"names": {0: "red cell", 1: 7}, "imgsz": [64, 96]}))
    assert set(detect(tmp_path / "yolo.xml")[1]) == {"red cell", "7"}


def write_detection_output(path, **model_info):
    """OpenVINO's own DetectionOutput, whose scores follow the mean of each channel that it is fed."""
    image = opset8.parameter([1, 3, 64, 96], np.float32, name="data")
    means = opset8.reduce_mean(image, np.array([2, 3]))
    scores = opset8.softmax(
        opset8.matmul(means, floats(*np.random.default_rng(0).normal(0, 0.01, (3, 6))), False, False), 1
    )
    priors = floats([[0.1, 0.2, 0.4, 0.6, 0.5, 0.5, 0.9, 1.0], [0.1] * 8])
    settings = {"keep_top_k": [6], "nms_threshold": 0.5, "normalized": True, "background_label_id": 0}
    output = opset8.detection_output(opset8.constant(np.zeros((1, 8), np.float32)), scores, priors, settings)
    model = ov.Model([output], [image])
    model.output().set_names({"detection_out"})
    for key, value in model_info.items():
        model.set_rt_info(value, ["model_info", key])
    ov.save_model(model, path, compress_to_fp16=False)
    return path


@pytest.mark.parametrize(
    "stated",
    [
        {},
        {"reverse_input_channels": True, "mean_values": "10 20 90", "scale_values": "2 3 1"},
        {"resize_type": "fit_to_window_letterbox", "pad_value": 200},
        {"resize_type": "fit_to_window"},
    ],
)
def test_detection_output_gives_the_detections_of_model_api(stated, tmp_path):
    from model_api.adapters import OpenvinoAdapter
    from model_api.models import Model

    from ssd.runtimes.openvino_core import core

    labels = {"model_type": "ssd", "labels": "background cat dog", "confidence_threshold": 0.001}
    path = write_detection_output(tmp_path / "ssd.xml", **labels, **stated)
    image = np.full((128, 128, 3), (200, 90, 30), np.uint8)
    theirs = Model.create_model(OpenvinoAdapter(core(), str(path), plugin_config={"INFERENCE_PRECISION_HINT": "f32"}))
    wanted = theirs(np.ascontiguousarray(image[..., ::-1]))
    order = np.argsort(-wanted.scores)
    found, names = detect(path, image)
    assert len(found) == 4 and names == [wanted.label_names[row] for row in order]
    np.testing.assert_allclose(found.scores, wanted.scores[order], atol=1e-4)
    np.testing.assert_allclose(found.boxes, wanted.bboxes[order], atol=1)


def test_a_file_with_no_names_predicts_numbers_and_is_not_scored(scenes, tmp_path):
    path = write_detection_output(tmp_path / "ssd.xml")
    assert set(ssd.load(path).predict(PHOTO, 0.01).names) == {"1", "2"}
    with pytest.raises(SsdError, match=r"names no classes: give adapter\.classes"):
        api.evaluate(path, scenes, output_dir=tmp_path / "out")


def test_the_signature_of_mlperfs_ssd1200(tmp_path):
    outputs = {"bboxes": floats([[0.25, 0.5, 0.75, 1]]), "labels": np.array([[80]]), "scores": floats([0.5])}
    path = write_fixed(tmp_path / "ssd.onnx", outputs, shape=(1, 3, 1200, 1200))
    found, names = detect(path)
    assert found.boxes.tolist() == [[24, 32, 72, 64]] and names == ["toothbrush"]
    pixels = open_runtime(path).prepare(np.full((9, 9, 3), 255, np.uint8)).pixels
    np.testing.assert_allclose(pixels[:, 0, 0], [0.515 / 0.229, 0.544 / 0.224, 0.594 / 0.225], 1e-6)


def test_a_signature_that_two_adapters_fit_lists_them(tmp_path, capsys):
    outputs = {"boxes": floats([0, 0, 400, 800]), "scores": np.array([1]), "labels": floats(0.5)}  # misnamed, too
    path = write_fixed(tmp_path / "retinanet.onnx", outputs, shape=(1, 3, 800, 800))
    with pytest.raises(SsdError, match="give adapter=mlperf_retinanet or adapter=torchvision"):
        ssd.load(path)
    assert main(["inspect", str(path)]) == 0
    assert "boxes: float32 [1, 4]" in capsys.readouterr().out
    found, names = detect(path, adapter="mlperf_retinanet")
    assert found.boxes.tolist() == [[0, 0, 48, 64]] and names == ["Antelope"]
    assert detect(path, adapter="torchvision")[1] == ["person"]


@pytest.mark.parametrize(
    ("rows", "metadata", "options", "message"),
    [
        (raw_yolo_rows(0, classes=5), {}, {}, "scores 5 classes, and there are 3 names"),
        (raw_yolo_rows(0), {"task": "pose"}, {}, "the task pose"),
        (raw_yolo_rows(0), {"imgsz": "open('x')"}, {}, "its metadata cannot be read"),
        (np.zeros((1, 5), np.float32), {}, {}, r"its outputs are output0: float32 \[1, 5\]"),
        (floats([[0, 0, 9, 9, 0.5, 3]]), {}, {}, "labels from 3 to 3"),
        (floats([[0, 0, 1, 1, 0.5, 0.1]]), {"description": "Ultralytics rtdetr-l model"}, {}, "is an RT-DETR"),
        (floats([[0, 0, 9, 9, 0.5, 1]]), {}, {"iou": 0.7}, "chooses its own detections"),
    ],
)
def test_a_file_that_would_be_misread_is_refused(rows, metadata, options, message, tmp_path):
    with pytest.raises(SsdError, match=message):
        detect(write_yolo(tmp_path / "yolo.onnx", rows, **metadata), adapter="ultralytics", **options)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"classes": "voc"}, "scores 3 classes, and there are 20 names"),
        ({"input": {"size": [320, 320]}}, r"fixed at \[64, 96\]"),
        ({"input": {"reisze": "stretch"}}, r"did you mean adapter\.input\.resize"),
        ({"name": "mine", "input": {"divisor": 255}}, "has no `heads`"),
    ],
)
def test_a_change_that_cannot_hold_is_an_error_and_never_a_bare_network(changes, message, tmp_path):
    with pytest.raises(SsdError, match=message):
        open_runtime(write_yolo(tmp_path / "yolo.onnx", raw_yolo_rows(0)), adapter=changes, allow_bare=True)


def test_the_users_change_wins_over_the_adapter_and_the_file(tmp_path):
    yolo = write_yolo(tmp_path / "yolo.onnx", raw_yolo_rows(0))
    zoo = write_detection_output(tmp_path / "ssd.xml", resize_type="fit_to_window")
    (tmp_path / "config.json").write_text('{"id2label": {"0": "of another model"}}')
    for path, resize in ((yolo, "stretch"), (zoo, "letterbox")):
        runtime = open_runtime(path, adapter={"input": {"resize": resize}})
        assert runtime.foreign.adapter.input.resize == resize and "of another model" not in runtime.spec.classes


def test_a_sweep_over_adapters_takes_files_and_names(scenes, tmp_path):
    path = write_fixed(tmp_path / "net.onnx", {"rows": floats([[0.5, 0.25, 1, 0.75, 0.5, 0.1, 0.8]])})
    (tmp_path / "mine.yaml").write_text(OWN_ADAPTER)
    short = ["scenarios=[offline]", "modes=[performance]", "quick_seconds=0.05", f"output_dir={tmp_path / 'out'}"]
    given = [f"weights={path}", f"data.root={scenes}", f"adapter={tmp_path / 'mine.yaml'},bare"]
    assert main(["benchmark", "-m", *given, *short]) == 0
    results = (json.loads((tmp_path / f"out/{job}/benchmark.json").read_text()) for job in (0, 1))
    assert [result["rows"][0]["adapter"] for result in results] == ["mine", "bare"]


OWN_ADAPTER = """
input: {divisor: 255}
classes: [cat, dog]
heads:
  - needs_nms: true
    units: fractions
    outputs: [{layout: NDC, columns: [y1, x1, y2, x2, objectness, class_scores]}]
"""


@pytest.mark.parametrize("way", ["file", "group", "python"])
def test_a_users_own_adapter(way, tmp_path):
    path = write_fixed(tmp_path / "net.onnx", {"rows": floats([[0.5, 0.25, 1, 0.75, 0.5, 0.1, 0.8]] * 2)})
    (tmp_path / "adapter").mkdir()
    file = tmp_path / "adapter" / "my own.yaml".replace(" ", "_" if way == "group" else " ")
    file.write_text(OWN_ADAPTER)
    PIL.Image.fromarray(PHOTO).save(tmp_path / "photo.png")
    if way == "python":
        records = ssd.load(path, adapter=file).predict(PHOTO, 0.1).records()
    else:
        choice = [f"adapter={file}"] if way == "file" else ["adapter=my_own", "--config-dir", str(tmp_path)]
        words = [
            f"weights={path}",
            f"source={tmp_path / 'photo.png'}",
            "min_score=0.1",
            f"output_dir={tmp_path / 'out'}",
        ]
        assert main(["predict", *words, *choice]) == 0
        records = json.loads((tmp_path / "out/predictions.json").read_text())["images"][0]["detections"]
    assert [(each["box"], each["score"], each["name"]) for each in records] == [([24, 32, 72, 64], 0.4, "dog")]


def test_an_unknown_network_is_timed_bare_and_nothing_else(scenes, tmp_path):
    path = write_fixed(tmp_path / "vit.onnx", {"tokens": np.zeros((1, 20, 8), np.float32)})
    with pytest.raises(SsdError, match="no adapter reads its outputs"):
        ssd.load(path)
    results = api.benchmark(path, scenes, scenarios=["offline"], quick_seconds=0.1, output_dir=tmp_path / "out")
    [row] = results.rows
    assert (row.adapter, row.AP) == ("bare", None) and row.images_per_s > 0
    assert any("bare network" in note for note in results.notes)


def test_every_command_takes_another_tools_file(scenes, tmp_path, capsys):
    path = write_yolo(tmp_path / "yolo.onnx", raw_yolo_rows(seed=3, classes=len(CLASSES)), names=CLASSES)
    scored = api.evaluate(path, scenes, output_dir=tmp_path / "scored").coco["AP"]
    given = [f"weights={path}", f"data.root={scenes}"]
    quick = ["minutes=0.05", "trial_seconds=0.01", "min_ap_ratio=0.5"]
    assert main(["tune", *given, *quick, f"output_dir={tmp_path / 'tuned'}"]) == 0
    assert capsys.readouterr().out.count("Using adapter=ultralytics") == 1
    trials = json.loads((tmp_path / "tuned/tune.json").read_text())["trials"]
    assert {trial["runtime"] for trial in trials} == set(RUNTIMES)
    short = ["scenarios=[single_stream]", "quick_seconds=0.1", "precision=fp32", f"output_dir={tmp_path / 'timed'}"]
    assert main(["benchmark", "--config", str(tmp_path / "tuned/tuned.yaml"), given[1], *short]) == 0
    [row] = json.loads((tmp_path / "timed/benchmark.json").read_text())["rows"]
    assert (row["model"], row["adapter"]) == ("yolo", "ultralytics")
    assert row["AP"] == pytest.approx(scored, abs=1e-6) and scored > 0


def test_our_own_files_take_no_adapter(tiny_checkpoint, tmp_path):
    with pytest.raises(SsdError, match="an adapter is for an ONNX or OpenVINO file"):
        ssd.load(tiny_checkpoint, adapter="detr")
    ours = write_fixed(tmp_path / "model.onnx", {}, metadata={"ssd_spec": "{}"})
    with pytest.raises(SsdError, match="needs no adapter"):
        ssd.load(ours, adapter="detr")
