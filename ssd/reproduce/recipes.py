"""How a run departs from its model's published recipe."""

from collections.abc import Mapping, Sequence
from typing import Any

from ssd.config.files import Settings, flatten
from ssd.config.train import SPEED_SETTINGS
from ssd.core.structures import Split
from ssd.reproduce.results import REFERENCES, SSD, reference_name

# What decides the result. The device, the precision, the seed and the later stages do not count.
_RECIPE = (
    "weights",
    "model.",
    "train.",
    "optimizer.",
    "schedule.",
    "loss.",
    "teacher.",
    "augment",
    "data.classes",
    "evaluation.max_detections",
)
_FREE = {*SPEED_SETTINGS, "train.cache_mb", "model.given"}


def departures(settings: Mapping[str, Any], published: Mapping[str, Any] | None, splits: Sequence[Split]) -> list[str]:
    """Empty only for the reference's recipe on its whole data set. Both configs are plain training configs."""
    name = reference_name(settings["name"], settings["model"]["architecture"])
    reference = REFERENCES.get(name)
    if reference is None or published is None:
        return [f"model={name} has no published training result"]
    ours, theirs = flatten(settings), flatten(published)
    free = _FREE | set(reference.benchmark.tunable if reference.benchmark else ())
    if reference.benchmark is SSD:
        free |= _legal_for_ssd(ours, theirs)
        if not ours["schedule.warmup"]:  # its length is free, but there must be one
            free.discard("schedule.warmup")
    changed = [key for key in ours | theirs if key.startswith(_RECIPE) and ours.get(key) != theirs.get(key)]
    found = [reason for split in splits for reason in reference.data.departures(split)]
    if keys := [key for key in changed if key not in free]:
        found.append(f"the recipe differs in {', '.join(keys)}")
    return found


def _legal_for_ssd(ours: Settings, theirs: Settings) -> set[str]:
    """The settings that MLPerf's SSD may change only to certain values, where they have such a value."""
    milestones = list(ours["schedule.milestones"])
    tenths = milestones[0] // 4 if milestones else 0
    crop, *rest = theirs["augment"]
    legal = {
        "schedule.milestones": milestones == [4 * tenths, 5 * tenths],
        "augment": list(ours["augment"]) == [crop | {"trials": 50}, *rest],
        "train.norm": ours["train.norm"] == "sync",
    }
    return {key for key, holds in legal.items() if holds}
