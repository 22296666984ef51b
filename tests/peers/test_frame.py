import sys
from math import inf

import numpy as np
import pytest

from benchmarks.peers import COMMAND
from benchmarks.peers.frame import Contest, hold
from ssd.cli.main import run_command
from ssd.core.detections import Detections
from ssd.system.files import read_result


def test_contenders_take_turns_and_drift_cancels_out():
    order = []

    def contender(name, cost):
        return lambda number: order.append(name) or cost * [1, 3, 10][number]

    peers = {"slow": contender("slow", 8), "quick": contender("quick", 4)}
    contest = Contest("work", "s", {"ours": contender("ours", 1)}, peers, 5, shown={"other": contender("other", 2)})
    outcome = hold(contest, 3)
    assert order[:8] == ["ours", "slow", "quick", "other", "other", "quick", "slow", "ours"]
    assert (outcome.peer, outcome.ratios["quick"].values, outcome.met) == ("quick", [4, 4, 4], False)
    assert str(outcome.figures["ours"]) == "3 (1 to 10)"


def test_more_is_better_in_a_rate():
    ours, peers = {"a": lambda _: 10, "b": lambda _: 30}, {"c": lambda _: 15, "d": lambda _: 5}
    outcome = hold(Contest("work", "images/s", ours, peers, 2), 1)
    assert (outcome.ours, outcome.peer, outcome.ratios["c"].median, outcome.met) == ("b", "c", 2, True)


@pytest.mark.parametrize(("seconds", "met"), [(0.5, True), (1.5, False)])
def test_with_no_peer_the_target_is_a_limit(seconds, met):
    assert hold(Contest("work", "s", {"ours": lambda _: seconds}, {}, 1), 1).met is met


@pytest.mark.parametrize(
    ("unit", "ours", "theirs", "ratio"),
    [
        ("s", 1, inf, None),
        ("s", inf, 1, 0),
        ("s", inf, inf, 1),
        ("AP", 0.5, 0, None),
        ("AP", 0, 0.5, 0),
        ("AP", 0, 0, 1),
    ],
)
def test_a_side_that_gets_nowhere_is_still_recorded(tmp_path, monkeypatch, unit, ours, theirs, ratio):
    contest = Contest("work", unit, {"ours": lambda _: ours}, {"peer": lambda _: theirs}, 2)
    monkeypatch.setattr("benchmarks.peers.commands.startup", lambda _: [contest])
    assert run_command(COMMAND, ["works=[startup]", "rounds=2", f"output_dir={tmp_path}"]) == 0
    (outcome,) = read_result(tmp_path / "peers.json")["outcomes"]
    assert (outcome["ratios"]["peer"]["median"], outcome["met"]) == (ratio, ratio is None)  # infinity is null


def test_scoring_agrees_with_pycocotools_and_is_recorded(tmp_path):
    words = ["works=[scoring,annotations]", "scoring_images=5", "annotation_images=10", "rounds=1"]
    assert run_command(COMMAND, [*words, f"output_dir={tmp_path}"]) == 0
    scoring, loading = read_result(tmp_path / "peers.json")["outcomes"]
    assert scoring["facts"]["AP, ours"] == pytest.approx(scoring["facts"]["AP, pycocotools"])
    assert 0.1 < scoring["facts"]["AP, ours"] < 0.9
    assert loading["target"] == 2
    for side in ("ours", "pycocotools"):
        assert loading["facts"][f"boxes, {side}"] == 73
        assert sys.platform != "linux" or 10 < loading["facts"][f"peak MB, {side}"] < 200


@pytest.mark.parametrize(("work", "message"), [("ssd300", "needs ssd300=PATH"), ("nothing", "choose from")])
def test_a_work_that_cannot_run_is_refused_first(capsys, work, message):
    assert run_command(COMMAND, [f"works=[startup,{work}]"]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(("shift", "label", "share"), [(0, 1, 1), (5, 1, 0.5), (0, 2, 0.5)])
def test_agreement_notices_a_moved_or_relabelled_box(shift, label, share):
    from benchmarks.peers.inference import agreement

    ours = Detections(np.float32([[-5, 0, 20, 20], [30, 30, 50, 50]]), np.ones(2), np.array([0, 1]))
    theirs = Detections(np.float32([[0, 0, 20, 20], [30 + shift, 30, 50, 50]]), np.ones(2), np.array([0, label]))
    assert agreement([ours], [theirs], [np.zeros((60, 80, 3))]) == share
