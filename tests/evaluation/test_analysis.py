from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ssd.evaluation import bootstrap
from ssd.evaluation.analysis import best_threshold
from ssd.evaluation.coco import score
from ssd.evaluation.matching import match
from ssd.evaluation.metrics import Tally
from ssd.evaluation.table import DetectionTable
from tests.evaluation.cases import (
    analysis_of,
    coco_document,
    coco_results,
    make_detections,
    make_split,
    plain_pycocotools,
    random_case,
)

seeded = settings(max_examples=25, derandomize=True, deadline=None, database=None)
seeds = st.integers(0, 2**32)


@seeded
@given(seeds, st.sampled_from([2, 100]))
def test_matching_gives_the_engines_ap(seed, limit):
    split, found = random_case(seed, flags=("crowd", "difficult"))
    matches = match(split, DetectionTable.stack(found), limit)
    [ap] = bootstrap.weighted_ap(matches, np.ones((1, len(split)), np.int32))
    assert ap == pytest.approx(score(split, found, "pycocotools", limit).coco["AP"], abs=1e-12)


@seeded
@given(seeds)
def test_weights_equal_scoring_the_drawn_images(seed):
    split, found = random_case(seed)
    rng = np.random.default_rng(seed)
    found = [replace(each, scores=rng.random(len(each), np.float32)) for each in found]  # no ties
    draws = np.column_stack([np.zeros(3, int), rng.integers(len(split), size=(3, len(split)))])
    weights = np.stack([np.bincount(draw, minlength=len(split)) for draw in draws])
    expected = [score(split.subset(draw), [found[i] for i in draw]).coco["AP"] for draw in draws]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bootstrap, "_BLOCK_CELLS", 40)
        actual = bootstrap.weighted_ap(match(split, DetectionTable.stack(found), 100), weights)
    assert actual == pytest.approx(expected, abs=1e-12)


def test_the_interval_is_seeded_holds_ap_and_narrows_with_more_images():
    widths = []
    for image_count in (20, 320):
        split, found = random_case(0, image_count=image_count)
        low, high = analysis_of(split, found, 100).AP_interval
        assert analysis_of(split, found, 100).AP_interval == (low, high)
        assert analysis_of(split, found, 100, seed=1).AP_interval != (low, high)
        assert low < score(split, found).coco["AP"] < high
        widths.append(high - low)
    assert widths[1] < widths[0] / 2


@settings(seeded, max_examples=6)
@given(seeds)
def test_the_threshold_has_the_best_f1_by_pycocotools_matches(seed):
    split, found = random_case(seed)
    evaluator = plain_pycocotools(coco_document(split), coco_results(split, found))
    cells = [cell for cell in evaluator.evalImgs if cell and cell["aRng"] == evaluator.params.areaRng[0]]
    scores = np.concatenate([np.array(cell["dtScores"])[~cell["dtIgnore"][0]] for cell in cells])
    hits = np.concatenate([cell["dtMatches"][0][~cell["dtIgnore"][0]] > 0 for cell in cells])
    boxes = (~split.crowd).sum()

    def f1(threshold):
        return 2 * hits[scores >= threshold].sum() / ((scores >= threshold).sum() + boxes)

    analysis = analysis_of(split, found)
    assert pytest.approx(max(map(f1, scores))) == analysis.F1 == f1(analysis.threshold)
    assert best_threshold(split, found, 100) == analysis.threshold
    kept = hits[scores >= analysis.threshold]
    assert analysis.tally == Tally(kept.sum(), (~kept).sum(), boxes - kept.sum())
    assert [point.F1 for point in analysis.operating_points] == pytest.approx(
        [f1(point.threshold) for point in analysis.operating_points]
    )
    assert sum(analysis.false_by_cause.values()) == analysis.tally.false
    assert sum(cell.count for cell in analysis.confusion if cell.truth) == boxes
    assert sum(cell.count for cell in analysis.confusion if cell.predicted) == len(kept)


def test_each_error_gets_its_cause_and_its_cell():
    easy = [(0, 20 * column, 0, 20 * column + 10, 10) for column in range(10)]
    split = make_split(
        [
            easy,
            [(0, 0, 0, 50, 50), (1, 100, 0, 150, 50), (2, 200, 0, 250, 50), (0, 0, 200, 99, 299, "crowd")],
            [],
        ]
    )
    found = make_detections(
        [
            [(*box, 0.5) for box in easy],
            [
                (0, 0, 0, 50, 50, 0.95),
                (0, 0, 0, 50, 48, 0.9),
                (2, 100, 0, 150, 50, 0.85),
                (2, 225, 0, 275, 50, 0.8),
                (1, 300, 300, 350, 350, 0.75),
                (0, 10, 210, 20, 220, 0.7),
                (1, 300, 0, 350, 50, 0.25),
            ],
            [],
        ]
    )
    analysis = analysis_of(split, found)
    assert analysis.threshold == 0.375
    assert analysis.false_by_cause == {"duplicate": 1, "class": 1, "location": 1, "background": 1}
    assert analysis.per_class == {"a": Tally(11, 1, 0), "b": Tally(0, 1, 1), "c": Tally(0, 2, 1)}
    assert {(cell.truth, cell.predicted): cell.count for cell in analysis.confusion} == {
        ("a", "a"): 11,
        ("b", "c"): 1,
        ("c", None): 1,
        (None, "a"): 1,
        (None, "b"): 1,
        (None, "c"): 1,
    }
    [best], [worst] = analysis.best_images, analysis.worst_images
    assert (best.file, worst.file, worst.tally) == ("0.jpg", "1.jpg", Tally(1, 4, 2))
    assert [mark.outcome for mark in worst.truth] == ["found", "missed", "missed", "ignored"]
    outcomes = ["correct", "duplicate", "class", "location", "background", "ignored"]
    assert [mark.outcome for mark in worst.detections] == outcomes


@pytest.mark.parametrize(
    ("truth", "found", "tally", "interval"),
    [
        ([(0, 0, 0, 9, 9)], [], Tally(0, 0, 2), (0, 0)),
        ([], [(0, 0, 0, 9, 9, 0.5)], Tally(0, 2, 0), None),
        ([], [], Tally(0, 0, 0), None),
    ],
)
def test_with_nothing_correct_there_is_no_threshold(truth, found, tally, interval):
    analysis = analysis_of(make_split([truth] * 2), make_detections([found] * 2), resamples=5)
    assert (analysis.threshold, analysis.tally, analysis.AP_interval) == (None, tally, interval)
