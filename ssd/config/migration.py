"""Reading the `config.yaml` of a run that an earlier release made, as the same run."""

from typing import Any

Tree = dict[str, Any]


def upgrade(tree: Tree) -> None:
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
    }
    tree["teacher"] = {"name": None, "weight": 4.0}
    tree["evaluation"]["voc"] = False
    model = tree["model"]
    model["input_scale"] = 1.0
    if model["architecture"] == "ssd":
        model["pretrained"] = model["pretrained"] and "imagenet"
        model["options"] |= {"neck": "top_down", "depth": 1, "head": "multibox"}
