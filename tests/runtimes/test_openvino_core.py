"""Each case is a process of its own, since the failure is a segmentation fault."""

import subprocess
import sys

import pytest

from ssd.checkpoint import load_detector
from ssd.export.convert import write_model
from tests.runs import ROOT

OURS = "first, second = (ssd.load(sys.argv[1]) for _ in range(2))"
A_LIBRARYS = """
import openvino as ov
from ssd.runtimes.openvino_core import signal_stack_kept
with signal_stack_kept():
    first, second = ov.Core(), ov.Core()
    names = [each.get_property("CPU", "FULL_DEVICE_NAME") for each in (first, second)]
"""


@pytest.fixture(scope="module")
def model(tiny_checkpoint, tmp_path_factory):
    path = tmp_path_factory.mktemp("core") / "model.xml"
    write_model(load_detector(tiny_checkpoint), path)
    return path


@pytest.mark.parametrize("opening", [OURS, A_LIBRARYS], ids=["models", "cores"])
def test_ctrl_c_is_still_an_exception_after_two_are_dropped_in_order(opening, model):
    program = f"""
import gc, signal, sys, ssd
signal.signal(signal.SIGINT, signal.default_int_handler)
{opening}
del first; gc.collect()
del second; gc.collect()
signal.raise_signal(signal.SIGINT)
"""
    done = subprocess.run([sys.executable, "-c", program, model], cwd=ROOT, capture_output=True, text=True)
    assert done.stderr.splitlines()[-1:] == ["KeyboardInterrupt"]
