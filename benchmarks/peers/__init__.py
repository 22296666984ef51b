"""ssd-suite beside the tools that it would replace. A work is a function from a `Context` to its contests."""

from pathlib import Path

from ssd.config.commands import Command

COMMAND = Command("compare_peers", f"{__name__}.config", f"{__name__}.command", Path(__file__).parents[1] / "configs")

# Name -> the function, as module:name within this package, and the settings that it cannot do without.
WORKS: dict[str, tuple[str, tuple[str, ...]]] = {
    "recipe": ("learning:recipe", ()),
    "equal_time": ("learning:equal_time", ()),
    "training": ("training:step", ("coco_root",)),
    "augmentation": ("training:augmentation", ("coco_root",)),
    "ssdlite320": ("inference:ssdlite320", ("ssdlite320", "coco_root")),
    "ssd300": ("inference:ssd300", ("ssd300", "coco_root")),
    "preset": ("inference:preset", ("preset", "stock_state")),
    "offline_ssd300": ("offline:ssd300", ("ssd300", "coco_root")),
    "offline_everyday": ("offline:everyday", ("everyday",)),
    "cuda": ("accelerator:ssd300", ()),
    "scoring": ("commands:scoring", ()),
    "annotations": ("commands:annotations", ()),
    "startup": ("commands:startup", ()),
}
