"""Reading the `config.yaml` of a run that an earlier release made, as the same run."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from ssd.config.benchmark import Seeds
from ssd.errors import SsdError
from ssd.system.files import plain, read_result

Tree = dict[str, Any]

# Version 0.1's everyday model. In fine-tuning, a setting counted as given where it differed from these.
_EVERYDAY = {
    "options": {
        "backbone": "mobilenetv4_conv_small.e2400_r224_in1k",
        "backbone_stride": 32,
        "frozen_stride": 4,
        "strides": [8, 16, 32, 64],
        "width": 64,
        "shapes_per_cell": 3,
        "anchor_shapes": None,
    },
    "nms": {
        "min_score": 0.01,
        "candidates": 1000,
        "candidate_scope": "image",
        "iou": 0.5,
        "max_detections": 300,
        "clip": True,
    },
}


def upgrade(tree: Tree, folder: Path) -> None:
    """Give a run of version 0.1 the settings that have been added since, with the values that it had in effect."""
    train = tree.get("train")
    if not isinstance(train, dict) or "device_augment" not in train:  # which every such run stores
        return
    del train["device_augment"]  # it changed only the speed
    if not {"stages", "data", "model", "evaluation"} <= tree.keys():  # a user's own few settings
        return
    if train["epochs"] is None and tree["data"]["root"] is None:
        train["epochs"] = 20
    train |= {
        "min_epochs": 20,
        "images_per_class": 800 if train["epochs"] is None else 4000,  # with epochs given it has no effect
        "compile": train["compile"] or None,
        "cuda_graphs": True,
        "mlflow": False,
    }
    tree |= {"teacher": {"name": None, "weight": 4.0}, "callbacks": []}
    if tree["benchmark"]["precision"] == "auto" and not (folder / "benchmark").exists():
        tree["benchmark"]["precision"] = "fp32"  # the default follows ssd.load's
    tree["benchmark"] |= {
        "server_qps": None,
        "offline_qps": None,
        "seeds": plain(Seeds()),  # they only order the images, and a finished benchmark keeps its own
        "user_conf": None,
        "user_conf_model": "ssd",
        "profile_layers": False,
    }
    tree["evaluation"]["voc"] = False
    tree["export"]["model_api"] = False
    tree["loss"]["criterion"] = None
    tree["data"] |= {
        "reader": None,
        "as_given": True,
        "classes": None,
        "unlabelled": "background" if _layout(folder) == "yolo" else "auto",
        "coco_boxes": "auto",
        "exif": "auto",
        "bit_depth": None,
    }
    _upgrade_model(tree["model"], fine_tunes=tree["weights"] is not None)


def _upgrade_model(model: Tree, fine_tunes: bool) -> None:
    model["input_scale"], model["tile"] = 1.0, None
    model["nms"] |= {"agnostic": False, "vote": False}
    if model["architecture"] != "ssd":
        return
    if fine_tunes:
        changed = (
            f"{part}.{key}" for part, values in _EVERYDAY.items() for key in values if model[part][key] != values[key]
        )
        model["given"] = sorted([*changed, *["input_size"] * bool(model["input_size"])])
    model["pretrained"] = model["pretrained"] and "imagenet"
    model["options"] |= {"neck": "top_down", "depth": 1, "head": "multibox"}


def _layout(run: Path) -> str | None:
    with suppress(SsdError):
        return read_result(run / "data_check.json").get("layout")
    return None
