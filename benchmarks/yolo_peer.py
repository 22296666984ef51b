"""Ultralytics' side of `everyday.py`. It runs in an environment of its own: pip install ultralytics openvino nncf

The networks have random weights, which changes no timing here and needs no download.
"""

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path

os.environ["YOLO_OFFLINE"] = "true"  # no update checks and no analytics
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import nncf
import openvino as ov
import torch
from ultralytics import YOLO
from ultralytics.nn.tasks import DetectionModel

NETWORKS = ("yolo11n", "yolo26n")
INPUT_SHAPE = (1, 3, 480, 640)
CLASSES = 7


def export(folder: Path) -> None:
    """Each network alone, in float and with every layer in INT8."""
    example = torch.rand(INPUT_SHAPE)
    for name in NETWORKS:
        network = DetectionModel(f"{name}.yaml", nc=CLASSES, verbose=False).eval().fuse(verbose=False)
        network.model[-1].export, network.model[-1].format = True, "openvino"
        network(example)  # which sets its grid, before the trace
        converted = ov.convert_model(torch.export.export(network, (example,)), input=list(INPUT_SHAPE))
        ov.save_model(converted, folder / f"{name}.xml")
        quantized = nncf.quantize(converted, nncf.Dataset([example.numpy()]), preset=nncf.QuantizationPreset.MIXED)
        ov.save_model(quantized, folder / f"{name}_int8.xml")


def second_epoch_seconds(data: Path, every_core: bool) -> float:
    """YOLO11n, with the epoch's validation. As shipped, it leaves one core free."""
    ends: list[float] = []
    model = YOLO("yolo11n.yaml")
    model.add_callback("on_fit_epoch_end", lambda _: ends.append(time.perf_counter()))
    if every_core:
        model.add_callback("on_train_epoch_start", lambda _: torch.set_num_threads(os.cpu_count() or 1))
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(data, Path(scratch, "data"))  # it writes caches beside the labels
        model.train(data=copy / "data.yaml", epochs=2, close_mosaic=0, device="cpu", plots=False, project=scratch)
    return ends[1] - ends[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=["export", "epoch", "epoch_on_every_core"])
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    if arguments.work == "export":
        export(arguments.folder)
    else:
        print(second_epoch_seconds(arguments.folder, arguments.work == "epoch_on_every_core"))
