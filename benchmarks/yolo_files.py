"""Ultralytics' side of `other_detectors.py`. It runs in an environment of its own.

    pip install ultralytics onnx onnxslim onnxruntime openvino
    python benchmarks/yolo_files.py FOLDER PHOTO...

It exports each form of head, and writes Ultralytics' own detections from each file beside it. The weights are
random, so nothing is downloaded. Their norms are fitted to the photos, or every box would score alike.
"""

import json
import os
import sys
from pathlib import Path

os.environ["YOLO_OFFLINE"] = "true"  # no update checks and no analytics
os.environ["YOLO_AUTOINSTALL"] = "false"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import cv2
import numpy as np
import torch
from ultralytics import YOLO
from ultralytics.utils import ROOT, YAML

EXPORTS = {
    "yolo11n": ("yolo11n", {"format": "onnx"}),
    "yolo11n_dynamic": ("yolo11n", {"format": "onnx", "dynamic": True}),
    "yolo11n_nms": ("yolo11n", {"format": "onnx", "nms": True, "conf": 0.001}),
    "yolo11n_ir": ("yolo11n", {"format": "openvino"}),
    "yolo26n": ("yolo26n", {"format": "onnx", "nms": False}),
}


def write_checkpoint(network: str, photos: list[str], path: Path) -> None:
    torch.manual_seed(0)
    model = YOLO(f"{network}.yaml").model
    model.names = YAML.load(ROOT / "cfg/datasets/coco.yaml")["names"]
    pixels = np.stack([cv2.resize(cv2.imread(photo), (640, 640))[..., ::-1] for photo in photos[:8]])
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255)
    torch.save({"model": model.eval(), "train_args": {}}, path)


def main() -> None:
    folder, photos = Path(sys.argv[1]), sys.argv[2:]
    for name, (network, options) in EXPORTS.items():
        write_checkpoint(network, photos, folder / f"{name}.pt")
        exported = Path(YOLO(folder / f"{name}.pt").export(**options))
        detections = {}
        model = YOLO(exported, task="detect")
        for photo in photos:
            [result] = model.predict(photo, conf=0.001, rect=False, verbose=False)
            detections[photo] = result.boxes.data.tolist()  # x1, y1, x2, y2, score, label
        file = next(exported.glob("*.xml")) if exported.is_dir() else exported
        file.with_suffix(".detections.json").write_text(json.dumps(detections))


if __name__ == "__main__":
    main()
