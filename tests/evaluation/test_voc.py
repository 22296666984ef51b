import numpy as np
import pytest
from mean_average_precision import MetricBuilder

from ssd.evaluation.table import DetectionTable
from ssd.evaluation.voc import mean_average_precision
from tests.evaluation.cases import make_detections, make_split, random_case


def voc(truth, found):
    return mean_average_precision(make_split(truth), DetectionTable.stack(make_detections(found)))


@pytest.mark.parametrize("seed", range(5))
def test_it_equals_an_independent_implementation(seed):
    """That one miscounts difficult boxes and orders ties otherwise, so there are none of either."""
    split, found = random_case(seed, flags=())
    rng = np.random.default_rng(seed)
    oracle = MetricBuilder.build_evaluation_metric("map_2d", num_classes=3)
    for index, each in enumerate(found):
        each.scores[:] = rng.random(len(each))
        each.boxes[:] += rng.random(each.boxes.shape)
        rows = split.rows(index)
        flags = np.zeros((len(split.labels[rows]), 2))
        truth = np.column_stack([split.boxes[rows], split.labels[rows], flags])
        oracle.add(np.column_stack([each.boxes, each.labels, each.scores]), truth)
    by_class = oracle.value(0.5, recall_thresholds=np.linspace(0, 1, 11))[0.5]
    expected = np.mean([by_class[label]["ap"] for label in np.unique(split.labels)])
    assert 0 < expected < 1
    assert mean_average_precision(split, DetectionTable.stack(found)) == pytest.approx(expected, abs=1e-6)


def test_a_difficult_box_is_neither_owed_nor_held_against_a_detection():
    truth = [[(0, 0, 0, 9, 9), (0, 50, 50, 59, 59, "difficult"), (1, 0, 0, 9, 9, "difficult")]]
    assert voc(truth, [[(0, 50, 50, 59, 59, 0.9), (0, 50, 50, 59, 59, 0.8), (0, 0, 0, 9, 9, 0.7)]]) == 1


def test_half_the_objects_give_six_of_the_eleven_points():
    assert voc([[(0, 0, 0, 9, 9), (0, 50, 50, 59, 59)]], [[(0, 0, 0, 9, 4, 0.9)]]) == pytest.approx(6 / 11)


def test_no_detections_score_nothing_and_no_objects_have_no_score():
    assert (voc([[(0, 0, 0, 9, 9)]], [[]]), voc([[]], [[]])) == (0, None)
