"""Hold the adapters to their libraries, and time other tools' detectors beside ours in one harness.

    python benchmarks/other_detectors.py DATA FOLDER --peer-python PEER_VENV/bin/python

DATA has COCO photos that no model here was trained on. DETR has its published weights; SSDLite and the YOLOs have
random ones, so only their times mean anything. What FOLDER already holds is kept.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import torch
import torchvision
import transformers
from tabulate import tabulate

from ssd import api, pretrained
from ssd.cli.main import main as ssd_command
from ssd.config.compose import compose
from ssd.core.class_lists import NO_CLASS, coco_classes
from ssd.core.detections import Detections
from ssd.core.overlap import ious
from ssd.core.structures import Split
from ssd.data.classes import align
from ssd.data.dataset import open_dataset
from ssd.data.images import load_image, read_image
from ssd.evaluation.coco import score
from ssd.runtimes import open_runtime
from ssd.system.files import read_result, write_result
from ssd.system.progress import progress

DETR = "facebook/detr-resnet-50"
COMPARED_PHOTOS = 16  # box by box, for the models with random weights


class DetrOutputs(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixel_values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        outputs = self.model(pixel_values)
        return outputs.logits, outputs.pred_boxes


def export_detr(split: Split, folder: Path) -> Path:
    """With transformers' own AP beside it, in library.json."""
    path = folder / "detr.onnx"
    if (folder / "library.json").exists():
        return path
    model = transformers.DetrForObjectDetection.from_pretrained(DETR).eval()
    processor = transformers.DetrImageProcessorPil.from_pretrained(DETR)
    model.config.save_pretrained(folder)
    names = {"input_names": ["pixel_values"], "output_names": ["logits", "pred_boxes"]}
    axes = {"pixel_values": {2: "height", 3: "width"}}
    torch.onnx.export(
        DetrOutputs(model).eval(), (torch.rand(1, 3, 800, 1066),), path, dynamo=False, dynamic_axes=axes, **names
    )
    found = []
    for index in progress(range(len(split)), "transformers"):
        image = load_image(split, index)
        with torch.no_grad():
            outputs = model(**processor(PIL.Image.fromarray(image), return_tensors="pt"))
        [result] = processor.post_process_object_detection(outputs, 0, [image.shape[:2]])
        named = np.array([model.config.id2label[label] for label in result["labels"].tolist()])
        labels = np.array([split.classes.index(name) if name in split.classes else -1 for name in named])
        each = Detections(result["boxes"].numpy(), result["scores"].numpy(), labels)
        found.append(each[(named != NO_CLASS) & (labels >= 0)])
    write_result(folder / "library.json", score(split, found).coco)
    return path


def export_ssdlite(photos: list[str], path: Path) -> None:
    """torchvision's detections go beside the file. Random weights magnify a resize's rounding, so that comes first."""
    for number, photo in enumerate(photos):
        PIL.Image.open(photo).convert("RGB").resize((320, 320)).save(path.with_name(f"photo-{number}.png"))
    photos = [str(path.with_name(f"photo-{number}.png")) for number in range(len(photos))]
    torch.manual_seed(0)
    model = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
    images = [torchvision.transforms.functional.to_tensor(read_image(Path(photo))) for photo in photos]
    with torch.no_grad():
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0  # fitted in one pass, or every box would score alike
        batch, _ = model.transform(images)
        model.head(list(model.backbone(batch.tensors).values()))
        results = model.eval()(images)
    torch.onnx.export(model, ([torch.rand(3, 320, 320)],), path, dynamo=False, opset_version=17)
    names = torchvision.models.detection.SSD300_VGG16_Weights.COCO_V1.meta["categories"]
    detections = {}
    for photo, result in zip(photos, results, strict=True):
        rows = zip(*(result[key].tolist() for key in ("boxes", "scores", "labels")), strict=True)
        named = ((box, value, names[label]) for box, value, label in rows if names[label] != NO_CLASS)
        detections[photo] = [[*box, value, coco_classes().index(name)] for box, value, name in named]
    path.with_suffix(".detections.json").write_text(json.dumps(detections))


def agreement(path: Path) -> dict[str, object]:
    """The share of the library's detections that we give too: of the same class, at IoU 0.99."""
    runtime, matched = open_runtime(path, precision="auto"), []  # as Ultralytics runs an IR
    for photo, rows in json.loads(path.with_suffix(".detections.json").read_text()).items():
        theirs, [ours] = np.array(rows).reshape(-1, 6), runtime.detect([read_image(Path(photo))])
        theirs = theirs[(theirs[:, 2:4] - theirs[:, :2]).min(axis=1) > 0]  # those wholly in the padding have no IoU
        same = (ious(theirs[:, :4], ours.boxes) > 0.99) & (theirs[:, 5:] == ours.labels)
        matched += same.any(axis=1).tolist()
    return {
        "file": path.name,
        "adapter": runtime.foreign.adapter.name,
        "boxes": len(matched),
        "found": np.mean(matched),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peer-python", type=Path, required=True)
    arguments = parser.parse_args()
    folder, data = arguments.folder, arguments.data
    split = open_dataset(compose("check_data", values={"data.root": data}).data).to_score("val")
    split, photos = align(split, coco_classes()), split.path_names()[:COMPARED_PHOTOS]
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "yolo26n.detections.json").exists():
        subprocess.run([arguments.peer_python, Path(__file__).with_name("yolo_files.py"), folder, *photos], check=True)
    if not (folder / "ssdlite.detections.json").exists():
        export_ssdlite(photos, folder / "ssdlite.onnx")
    files = (each.with_name(each.name.removesuffix(".detections.json")) for each in folder.rglob("*.detections.json"))
    files = sorted(file.with_suffix(".onnx" if file.parent == folder else ".xml") for file in files)
    print(tabulate(list(map(agreement, files)), "keys", floatfmt=".4f"), flush=True)

    timed = {
        "ssd": pretrained.DEFAULT,
        "ssdlite": folder / "ssdlite.onnx",
        "yolo11n": folder / "yolo11n.onnx",
        "yolo26n": folder / "yolo26n.onnx",
        "detr": export_detr(split, folder / "detr"),
    }
    for name, weights in timed.items():
        if not (folder / "results" / name / "benchmark.json").exists():
            settings = {"runtime": "openvino", "precision": "fp32", "scenarios": ["single_stream"]}
            api.benchmark(weights, data, output_dir=folder / "results" / name, **settings)
    ours = read_result(folder / "results/detr/benchmark.json")["rows"][0]["AP"]
    print(f"DETR's AP: {ours:.4f} here, {read_result(folder / 'detr/library.json')['AP']:.4f} in transformers")
    sys.exit(ssd_command(["compare", str(folder / "results")]))


if __name__ == "__main__":
    main()
