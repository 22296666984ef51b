"""`scripts/check_data.py`."""

import logging
import tempfile
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from tabulate import tabulate

from ssd.config.check_data import CheckDataConfig
from ssd.config.compose import compose
from ssd.config.train import TrainConfig
from ssd.core.structures import Split
from ssd.data.checks.summary import Coverage, DataCheck, check, describe_data, describe_problems, refusal
from ssd.data.dataset import open_dataset
from ssd.system.files import new_output_dir, replacing, write_result

log = logging.getLogger(__name__)

_TILED_PHOTOS = 16  # that are cut for the preview


def run(config: CheckDataConfig) -> DataCheck:
    recipe = compose("train", config.recipe)
    dataset = open_dataset(config.data)
    result = check(dataset, thorough=True)
    folder = new_output_dir(config.output_dir, "check-data")
    write_result(folder / "data_check.json", result)
    log.info("%s\n\n%s\n", describe_data(result), _table(result))
    log.info("\n".join([f"Problems: {len(result.problems) or 'none'}", *describe_problems(result, examples=5)]))
    if reason := refusal(result):
        log.warning("Training would refuse this data: %s", reason)

    if "train" in result.splits and result.splits["train"].box_side_percentiles:
        result = replace(result, default_box_coverage=_preview(dataset.split("train"), recipe, config.samples, folder))
        write_result(folder / "data_check.json", result)
    log.info("wrote %s to %s", ", ".join(sorted(path.name for path in folder.iterdir())), folder)
    return result


def _preview(split: Split, recipe: TrainConfig, count: int, folder: Path) -> Coverage:
    """Draw the contact sheet, and measure the default boxes that training would use."""
    # torch takes seconds to import, so the counts and problems come first.
    from ssd.data.augmentation import Augmentation
    from ssd.data.checks.preview import contact_sheet, coverage
    from ssd.data.samples import Samples
    from ssd.data.tiles import write_tiles
    from ssd.models import build_detector
    from ssd.training.start import initial_spec, trainable

    split = trainable(split, recipe.train)
    spec = initial_spec(recipe.model, split)
    with tempfile.TemporaryDirectory() as scratch_folder:
        if spec.tile:
            log.info("Small objects would be lost in whole photos, so training will use tiles of %d pixels", spec.tile)
            some = np.flatnonzero(np.diff(split.offsets))[:_TILED_PHOTOS]
            split = write_tiles(split.subset(some), spec.tile, Path(scratch_folder))
        sheet = contact_sheet(Samples(split, Augmentation(recipe.augment, spec)), count)
    if sheet:
        with replacing(folder / "contact_sheet.jpg") as scratch:
            sheet.save(scratch, quality=90)
    covered = coverage(split, build_detector(spec).anchors, spec.input_size)
    height, width = spec.input_size
    least = min(covered.per_class, key=covered.per_class.__getitem__)
    log.info(
        f"Default boxes at {width}x{height} cover {covered.share:.1%} of the training objects "
        f"at IoU {covered.min_iou}; least of all {least}, {covered.per_class[least]:.1%}"
    )
    return covered


def _table(result: DataCheck) -> str:
    columns = [
        {
            "images": split.images,
            "  with no box": split.background_images,
            "boxes": split.boxes,
            **{f"  {name}": count for name, count in split.size_ranges.items()},
            "box side, px (5/50/95%)": "/".join(f"{side:.0f}" for side in split.box_side_percentiles.values()),
            **{f"class {name}": count for name, count in split.per_class.items()},
        }
        for split in result.splits.values()
    ]
    titles = dict.fromkeys(title for column in columns for title in column)
    rows = [[title, *(column.get(title, 0) for column in columns)] for title in titles]
    alignment = ["left"] + ["right"] * len(columns)
    return tabulate(rows, ["", *result.splits], colalign=alignment, disable_numparse=True, preserve_whitespace=True)
