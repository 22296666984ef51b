import json
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest

import ssd
from ssd import api
from ssd.config.compose import compose
from ssd.core.overlap import ious
from ssd.data.dataset import open_dataset
from ssd.data.images import load_image
from ssd.data.tiles import write_tiles
from ssd.models import make_spec
from ssd.training.callbacks import Callback
from tests.runs import TINY_MODEL, assert_same_run, history

COLOURS = {"red": (230, 30, 30), "blue": (30, 30, 230)}


def write_survey(root, size, side, counts):
    """YOLO files of grey photos with a few small squares."""
    rng = np.random.default_rng(0)
    for split, count in counts.items():
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True)
        for number in range(count):
            ground = PIL.Image.fromarray(rng.integers(90, 160, (6, 8, 3), np.uint8)).resize(size)
            pixels, rows = np.array(ground), []
            for column in range(6):
                label = rng.integers(2)
                x, y = column * size[0] // 6 + rng.integers(size[0] // 6 - side), rng.integers(size[1] - side)
                pixels[y : y + side, x : x + side] = list(COLOURS.values())[label]
                rows.append(
                    f"{label} {(x + side / 2) / size[0]} {(y + side / 2) / size[1]} {side / size[0]} {side / size[1]}"
                )
            PIL.Image.fromarray(pixels).save(root / f"images/{split}/{number}.jpg", quality=95, subsampling=0)
            (root / f"labels/{split}/{number}.txt").write_text("\n".join(rows))
    (root / "classes.txt").write_text("\n".join(COLOURS))
    return open_dataset(compose("check_data", values={"data.root": root}).data).given("train")


@pytest.mark.parametrize(
    ("size", "side", "words", "tile"),
    [
        ((4000, 3000), 20, [], 640),
        ((4000, 3000), 200, [], None),
        ((1024, 768), 6, [], None),  # there is hardly more to see than the input shows
        ((4000, 3000), 20, ["model.tile=null"], None),
        ((4000, 3000), 200, ["model.tile=1000"], 1000),
    ],
)
def test_tiles_are_chosen_where_objects_would_vanish(size, side, words, tile, tmp_path):
    split = write_survey(tmp_path, (600, 400), 10, {"train": 1})
    split = replace(split, sizes=np.array([size]), boxes=np.tile([0.0, 0, side, side], (6, 1)))
    spec = make_spec(compose("train", words).model, split.classes, split)
    assert spec.tile == tile and (spec.input_size[0] == spec.input_size[1]) == bool(tile)


@pytest.mark.parametrize("annotated_scale", [1, 3])
def test_each_tiles_boxes_lie_on_its_objects_and_none_is_lost(annotated_scale, tmp_path):
    split = write_survey(tmp_path / "data", (1200, 900), 18, {"train": 3})
    split = replace(split, sizes=split.sizes * annotated_scale, boxes=split.boxes * annotated_scale)
    split = replace(split, areas=np.arange(len(split.boxes), dtype=float))  # to tell which object a box came from
    tiles = write_tiles(split, 200, tmp_path / "tiles")
    whole = np.isclose(tiles.boxes[:, 2:] - tiles.boxes[:, :2], 18).all(axis=1)
    in_a_tile = (tiles.sizes == 200).all(axis=1)[tiles.box_images()]
    assert set(tiles.areas[whole & in_a_tile]) == set(tiles.areas[~in_a_tile]) == set(split.areas)
    assert (np.diff(tiles.offsets) == 0).any()
    for box, label, index in zip(tiles.boxes[whole], tiles.labels[whole], tiles.box_images()[whole], strict=True):
        image = load_image(tiles, index)
        x, y = ((box[:2] + box[2:]) / 2 * image.shape[1::-1] / tiles.sizes[index]).astype(int)
        np.testing.assert_allclose(image[y, x], COLOURS[tiles.classes[label]], atol=25)


def test_a_tiled_model_is_scored_timed_and_used_in_tiles(tmp_path, monkeypatch):
    split = write_survey(tmp_path / "data", (480, 360), 16, {"train": 8, "val": 3})
    small = ["model.tile=128", "model.input_size=[128,128]", "train.epochs=5", "train.eval_every=5"]
    stages = ["stages=[train,evaluate,benchmark]", "benchmark.scenarios=[offline]", "benchmark.quick_seconds=0.1"]
    run = api.train(tmp_path / "data", *small, *stages, output_dir=tmp_path / "run")
    scored = json.loads((run / "metrics.json").read_text())["coco"]
    timed = json.loads((run / "benchmark/benchmark.json").read_text())["rows"][0]
    assert scored["AP50"] > 0.8 and timed["AP"] == pytest.approx(scored["AP"], abs=1e-3)
    model = ssd.load(run / "checkpoints/best.pt")
    tiled, whole = (model.predict(split.path(0), 0.3, tile=tile).boxes for tile in (None, 10_000))
    truth = split.boxes[split.rows(0)]
    tiled_fit, whole_fit = (ious(truth, boxes).max(axis=1, initial=0) for boxes in (tiled, whole))
    assert tiled_fit.min() > 0.5 and tiled_fit.mean() > whole_fit.mean() + 0.05
    assert not (run / ".tiles").exists()

    views, prepare_whole = [], model.runtime.prepare_whole
    monkeypatch.setattr(model.runtime, "prepare_whole", lambda *view: views.append(view) or prepare_whole(*view))
    model.predict(split.path(0), tile_overlap=0)
    assert len(views) == 1 + 4 * 3


class Stop(Callback):
    def epoch_started(self, epoch):
        if epoch == 2:
            raise InterruptedError


def test_a_tiled_run_resumes_to_the_same_weights(tmp_path):
    write_survey(tmp_path / "data", (480, 360), 16, {"train": 3, "val": 1})
    words = [*TINY_MODEL, "model.tile=128", "stages=[train]", "train.epochs=2"]
    unbroken = api.train(tmp_path / "data", *words, output_dir=tmp_path / "unbroken")
    with pytest.raises(InterruptedError):
        api.train(tmp_path / "data", *words, output_dir=tmp_path / "run", callbacks=[Stop()])
    next((tmp_path / "run/.tiles").iterdir()).unlink()
    assert len(history(tmp_path / "run")) == 1
    assert_same_run(api.train(resume=tmp_path / "run", callbacks=[]), unbroken)
