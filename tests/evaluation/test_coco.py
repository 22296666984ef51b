from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ssd.evaluation import coco
from ssd.evaluation.coco import score
from tests.evaluation.cases import (
    as_stats,
    coco_document,
    coco_results,
    make_detections,
    make_split,
    plain_pycocotools,
    random_case,
)

engines = pytest.mark.parametrize("engine", ["hotcoco", "pycocotools"])
seeded = settings(max_examples=25, derandomize=True, deadline=None, database=None)


@seeded
@given(st.integers(0, 2**32))
def test_both_engines_equal_plain_pycocotools(seed):
    split, found = random_case(seed)
    expected = plain_pycocotools(coco_document(split), coco_results(split, found))
    for engine in ("hotcoco", "pycocotools"):
        scores = score(split, found, engine)
        assert as_stats(scores.coco) == pytest.approx(expected.stats, abs=1e-12)
        assert scores.per_class["a"] == pytest.approx(expected.eval["precision"][:, :, 0, 0, 2].mean())


@seeded
@given(st.integers(0, 2**32), st.sampled_from([3, 10, 300]))
def test_engines_agree_on_difficult_boxes_and_other_limits(seed, limit):
    split, found = random_case(seed, flags=("crowd", "difficult"))
    fast, reference = (score(split, found, engine, limit) for engine in ("hotcoco", "pycocotools"))
    assert fast.coco == pytest.approx(reference.coco, abs=1e-12)


@engines
def test_no_detections_score_zero_and_empty_ranges_are_none(engine):
    scores = score(make_split([[(0, 0, 0, 50, 50)], []]), make_detections([[], []]), engine)
    assert [scores.coco[name] for name in ("AP", "APm", "AR100", "APs", "ARl")] == [0, 0, 0, None, None]
    assert scores.per_class == {"a": 0, "b": None, "c": None}


@engines
def test_no_boxes_to_find_gives_no_numbers(engine):
    scores = score(make_split([[]]), make_detections([[(0, 0, 0, 9, 9, 0.5)]]), engine)
    assert set(scores.coco.values()) == {None}


@engines
def test_a_raised_limit_scores_150_objects(engine):
    boxes = [(0, 20 * column, 0, 20 * column + 10, 10) for column in range(150)]
    split, found = make_split([boxes]), make_detections([[(*box, 0.9) for box in boxes]])
    assert score(split, found, engine, 300).coco["AP"] == pytest.approx(1)
    assert score(split, found, engine).coco["AP"] == pytest.approx(1)  # the default follows the data
    assert score(split, found, engine, 100).coco["AR100"] == pytest.approx(100 / 150)


@engines
@pytest.mark.parametrize("ids", [[0, 1], [5, 5], [2**40, 2**70], ["x", "é"], ["x", 3]])
def test_image_ids_have_no_effect(engine, ids):
    split = make_split([[(0, 0, 0, 50, 50)], [(1, 9, 9, 70, 70)]], image_ids=np.array(ids, object))
    found = make_detections([[(0, 0, 0, 50, 50, 0.5)], [(1, 9, 9, 70, 70, 0.5)]])
    assert score(split, found, engine).coco["AP"] == pytest.approx(1)


@engines
@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ([], 1),  # missing a difficult box costs nothing
        ([(0, 100, 100, 200, 200, 0.9)] * 3, 1),  # nor does finding it, however often
        ([(0, 110, 110, 120, 120, 0.9)], 0.5),  # a speck inside it is false, where a crowd would excuse it
    ],
)
def test_difficult_boxes_are_ignored_as_voc_does(engine, extra, expected):
    split = make_split([[(0, 0, 0, 50, 50), (0, 100, 100, 200, 200, "difficult")]])
    found = make_detections([[*extra, (0, 0, 0, 50, 50, 0.5)]])
    assert score(split, found, engine).coco["AP"] == pytest.approx(expected)


@engines
def test_a_non_finite_box_matches_nothing(engine):
    split = make_split([[(0, 0, 0, 50, 50), (0, np.nan, 0, 9, 9)]])
    split = replace(split, areas=np.array([2500.0, 81.0]))
    assert score(split, make_detections([[(0, 200, 0, 250, 50, 0.5)]]), engine).coco["AP"] == 0


@engines
def test_scoring_a_few_classes_at_a_time_changes_nothing(engine, monkeypatch):
    split, found = random_case(1, flags=("crowd", "difficult"))
    together = score(split, found, engine)
    monkeypatch.setattr(coco, "_GROUP_DETECTIONS", 1)
    np.testing.assert_equal(vars(score(split, found, engine)), vars(together))
