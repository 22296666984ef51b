import numpy as np
import pytest

from ssd.report.charts import Axis
from ssd.report.verdict import confusion_matrix, fastest_accurate
from tests.evaluation.cases import analysis_of, make_detections, make_split
from tests.report.runs import row

TORCH = row("torch", "fp32", 0.5, 20)


@pytest.mark.parametrize(
    ("rival", "wins"),
    [
        (row("openvino", "int8", 0.496, 2), True),
        (row("openvino", "int8", 0.494, 2), False),
        (row("openvino", "int8", None, 2), False),
        (row("openvino", "int8", 0.5, 2, invalid=["single_stream"]), False),
    ],
)
@pytest.mark.parametrize("float_ap", [0.5, None])
def test_the_fastest_must_be_valid_and_keep_the_accuracy(rival, wins, float_ap):
    assert fastest_accurate([TORCH, rival], float_ap) is (rival if wins else TORCH)


def test_throughput_decides_where_no_latency_is_valid():
    rows = [row("openvino", "fp32", 0.5, latency, invalid=["single_stream"]) for latency in (9, 3)]
    assert fastest_accurate(rows, 0.5) is rows[1]
    assert fastest_accurate(rows, 0.6) is None


def test_many_classes_fold_around_the_mixed_up_ones_and_lose_no_count():
    truth = [[(label, 0, 0, 9, 9)] for label in range(30)]
    found = [[(28 if label == 29 else label, 0, 0, 9, 9, 0.5)] for label in range(30)]
    split = make_split(truth, classes=[f"c{label}" for label in range(30)])
    matrix = confusion_matrix(analysis_of(split, make_detections(found)))
    assert (matrix.names[:2], matrix.folded) == (["c28", "c29"], 20)
    assert (matrix.counts[1][0], matrix.counts[10][10], np.sum(matrix.counts)) == (1, 20, 30)


@pytest.mark.parametrize(
    ("top", "ticks"), [(1, "0 0.2 0.4 0.6 0.8 1"), (0.3, "0 0.1 0.2 0.3"), (21, "0 5 10 15 20 25"), (0, "0 0.2")]
)
def test_an_axis_ends_on_a_round_number(top, ticks):
    assert " ".join(text for _, text in Axis.up_to("", top).ticks()) == ticks
