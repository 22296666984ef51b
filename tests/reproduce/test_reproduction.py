"""What counts as the published recipe and data, and which verdict follows."""

import json
import math
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest

from ssd.cli import reproduce
from ssd.config.compose import compose
from ssd.core.structures import Split
from ssd.data.synthetic import write_scenes
from ssd.reproduce.datasets import COCO, OPEN_IMAGES, coco_classes, open_images_classes
from ssd.reproduce.recipes import departures
from ssd.reproduce.results import REFERENCES, RETINANET, SSD
from ssd.reproduce.verdict import SeedResult, converges_like_reference, judge_runs, judge_weights, olympic_mean, summary
from ssd.stages.train import published_recipe
from ssd.system.files import plain
from tests.models.references.cases import experiment
from tests.reproduce.made_up_runs import write_run
from tests.runs import TINY_MODEL


def counted(name, images, boxes, classes):
    """A split with only what is counted."""
    unused = dict.fromkeys(["category_ids", "image_ids", "sizes", "offsets", "labels", "areas", "crowd", "difficult"])
    return Split(name=name, classes=tuple(classes), paths=np.empty(images, "S1"), boxes=np.empty((boxes, 4)), **unused)


def test_only_the_whole_official_set_counts():
    val = counted("val", 5000, 36_781, coco_classes())
    assert len(val.classes) == 80 and COCO.departures(val) == []
    assert "4,999 images" in COCO.departures(replace(val, paths=val.paths[1:]))[0]
    assert "36,780 boxes" in COCO.departures(replace(val, boxes=val.boxes[1:]))[0]
    assert "classes" in COCO.departures(replace(val, classes=val.classes[1:]))[0]
    names = open_images_classes()
    assert (len(names), names[0], names[-1]) == (264, "Airplane", "Zucchini")
    assert OPEN_IMAGES.departures(counted("val", 24_781, 1, names)) == []


FIFTY_TRIALS = "augment=[{name:RandomIoUCrop,rule:all,trials:50},{name:RandomHorizontalFlip},{name:ColorJitter}]"


@pytest.mark.parametrize(
    ("name", "overrides", "differs_in"),
    [
        ("mlperf_ssd300", ("seed=3", "train.micro_batch_size=128", "train.compile=true", "stages=[train]"), None),
        (
            "mlperf_ssd300",
            ("train.batch_size=1536", "schedule.milestones=[44,55]", "train.norm=sync", FIFTY_TRIALS),
            None,
        ),
        ("mlperf_ssd300", ("augment=[]", "schedule.milestones=[44,50]"), "schedule.milestones, augment"),
        ("mlperf_ssd300", ("train.target_ap=0.2", "schedule.warmup=0"), "train.target_ap, schedule.warmup"),
        ("mlperf_retinanet", ("optimizer.lr=0.00013", "train.batch_size=768"), None),
        (
            "mlperf_retinanet",
            ("weights=a.pt", "optimizer.weight_decay=0.1", "model.input_size=[640,640]"),
            "weights, optimizer.weight_decay, model.input_size",
        ),
        ("ssdlite320", ("train.epochs=10",), "train.epochs"),
    ],
)
def test_departures_from_the_recipe(name, overrides, differs_in):
    config = experiment(name, *overrides)
    found = departures(plain(config), published_recipe(config), [])
    assert [set(each.removeprefix("the recipe differs in ").split(", ")) for each in found] == (
        [set(differs_in.split(", "))] if differs_in else []
    )


def test_olympic_mean():
    assert [olympic_mean(values) for values in ([9, 1, 2, 3, 4], [1, 2, 30], [1, 3], [5, 1, 3, 4, math.inf])] == [
        3,
        2,
        2,
        4,
    ]


@pytest.mark.parametrize(
    ("measured", "reasons", "verdict"),
    [
        (0.3718, [], "pass"),
        (0.3717, [], "fail"),
        (0.9, ["a subset"], "not comparable"),
        (0.1, ["a subset"], "not comparable"),
    ],
)
def test_published_weights_must_reach_99_percent_on_the_official_set(measured, reasons, verdict):
    assert (
        judge_weights("mlperf_retinanet", REFERENCES["mlperf_retinanet"].weights, measured, reasons).verdict == verdict
    )


@pytest.mark.parametrize(
    ("scores", "compliant", "converges", "verdict", "seconds"),
    [
        ([0.23] * 5, True, True, "pass", 30),
        ([0.1] + [0.24] * 4, True, True, "pass", 40),
        ([0.229] * 2 + [0.24] * 3, True, True, "fail", None),
        ([0.24] * 5, False, True, "fail", 30),
        ([0.24] * 5, True, False, "fail", 30),
        ([0.24] * 3, True, True, "not comparable", 20),
    ],
)
def test_training_is_judged_by_mlperfs_rules(scores, compliant, converges, verdict, seconds):
    runs = [SeedResult(seed, ap, 50, 10.0 * (seed + 1), ap >= 0.23, compliant) for seed, ap in enumerate(scores)]
    result = judge_runs("mlperf_ssd300", REFERENCES["mlperf_ssd300"].training, runs, 0.23, [], SSD, converges)
    assert (result.verdict, result.seconds_to_target) == (verdict, seconds)
    assert verdict in summary(result)


@pytest.mark.parametrize(
    ("name", "benchmark", "epochs", "accepted"),
    [
        ("mlperf_ssd300", SSD, 50, True),
        ("mlperf_retinanet", RETINANET, 4, True),
        ("mlperf_retinanet", RETINANET, 3, False),
    ],
)
def test_the_convergence_point_checker_reads_our_logs(tmp_path, name, benchmark, epochs, accepted):
    log = write_run(tmp_path / "mlperf.log", name, epochs, 0.35).read_text()
    for seed in range(5):
        (tmp_path / f"result_{seed}.txt").write_text(log)
    assert converges_like_reference(tmp_path, benchmark) == accepted


def test_reproduce_trains_and_scores_on_any_data_but_never_passes_it(tmp_path):
    write_scenes(tmp_path / "data", {"train": 2, "val": 1}, size=(64, 64), seed=0)
    data = f"data.root={tmp_path / 'data'}"
    words = [
        "+experiment=ssdlite320",
        data,
        "model.input_size=[64,64]",
        "train.batch_size=2",
        "train.target_ap=0",
        "seeds=[4,5,6]",
    ]
    result = reproduce.run(compose("reproduce", [*words, f"output_dir={tmp_path / 'runs'}"]))
    assert result.verdict == "not comparable" and "train has 2 images" in result.reasons[0]
    assert [(run.seed, run.epochs, run.reached_target, run.compliant) for run in result.runs] == [
        (seed, 1, True, True) for seed in (4, 5, 6)
    ]
    assert result.seconds_to_target == sorted(run.seconds for run in result.runs)[1]
    assert json.loads((tmp_path / "runs/reproduction.json").read_text())["published"]["AP"] == 0.213
    assert reproduce.run(compose("reproduce", [*words, f"output_dir={tmp_path / 'runs'}"])) == result

    weights = f"weights={tmp_path / 'runs/seed-4/checkpoints/best.pt'}"
    scored = reproduce.run(compose("reproduce", [weights, data, f"output_dir={tmp_path / 'score'}"]))
    assert (scored.model, scored.verdict) == ("ssdlite320", "not comparable")
    assert json.loads((tmp_path / "score/metrics.json").read_text())["engine"] == "pycocotools"


def test_voc07_trains_on_trainval_and_is_judged_by_vocs_own_score_on_test(tmp_path):
    for folder in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (tmp_path / "data" / folder).mkdir(parents=True)
    corners = "<xmin>8</xmin><ymin>8</ymin><xmax>40</xmax><ymax>40</ymax>"
    for name in "abc":
        picture = PIL.Image.new("RGB", (64, 64))
        picture.paste("white", (8, 8, 40, 40))
        picture.save(tmp_path / f"data/JPEGImages/{name}.jpg")
        annotation = f"<annotation><object><name>cat</name><bndbox>{corners}</bndbox></object></annotation>"
        (tmp_path / f"data/Annotations/{name}.xml").write_text(annotation)
    for listing, names in {"train": "a", "val": "b", "trainval": "a\nb", "test": "c"}.items():
        (tmp_path / f"data/ImageSets/Main/{listing}.txt").write_text(names)
    words = ["+experiment=voc07", f"data.root={tmp_path / 'data'}", *TINY_MODEL, "train.batch_size=2", "seeds=[0]"]
    result = reproduce.run(
        compose(
            "reproduce",
            [*words, "train.epochs=20", "augment=[]", "optimizer.lr_batch=1", f"output_dir={tmp_path / 'runs'}"],
        )
    )
    metrics = json.loads((tmp_path / "runs/seed-0/metrics.json").read_text())
    assert (result.model, result.published.AP, result.verdict) == ("voc07", 0.68, "not comparable")
    assert result.reasons[:2] == [
        "train has 2 images, where VOC 2007 has 5,011",
        "val has 1 images, where VOC 2007 has 4,952",
    ]
    assert result.measured == metrics["voc_mAP"] > metrics["coco"]["AP"]
