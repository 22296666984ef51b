import os
import subprocess
import sys
import time

import pytest
import torch

from ssd.system.machine import usable_cores
from ssd.training import spare_cores
from ssd.training.spare_cores import SpareCores, seconds_used_by_others


@pytest.fixture
def threads_under(monkeypatch, request):
    """The thread counts that follow these loads of other programs, each for a second, on four cores."""
    before, machine = torch.get_num_threads(), {"now": 0.0, "others": 0.0}
    request.addfinalizer(lambda: torch.set_num_threads(before))
    torch.set_num_threads(4)
    monkeypatch.setattr(spare_cores, "usable_core_ids", lambda: {0, 1, 2, 3})
    monkeypatch.setattr(spare_cores, "seconds_used_by_others", lambda: machine["others"])
    monkeypatch.setattr(time, "monotonic", lambda: machine["now"])

    def run(*loads):
        callback, counts = SpareCores(), []
        for load in loads:
            machine.update(now=machine["now"] + 1, others=machine["others"] + load)
            callback.stepped(0, 0, 0, 0)
            counts.append(torch.get_num_threads())
        callback.close()
        return [*counts, torch.get_num_threads()]

    return run


def test_threads_give_way_and_come_back(threads_under, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert threads_under(0.1, 0.5, 1, 0, 2, 9) == [4, 3, 3, 4, 2, 1, 4]


def test_a_count_that_the_user_fixed_stays(threads_under):
    assert threads_under(3) == [4, 4]


def test_another_programs_work_is_seen():
    before = seconds_used_by_others()
    subprocess.run([sys.executable, "-c", "import time\nwhile time.process_time() < 0.5: pass"], check=True)
    assert seconds_used_by_others() - before > 0.4


def test_cores_are_counted_where_there_is_no_affinity(monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    assert usable_cores() == os.cpu_count()
