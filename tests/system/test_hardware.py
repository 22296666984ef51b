import logging

import pytest
import torch

from ssd.errors import SsdError
from ssd.runtimes.torch_runtime import batch_size_within
from ssd.system import hardware


@pytest.fixture
def listed_gpu(monkeypatch):
    """A card that is listed, as with too old a driver, where torch really cannot start CUDA."""
    if torch.cuda.is_available():
        pytest.skip("CUDA works here")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(logging.getLogger("ssd"), "propagate", True)
    with pytest.raises((RuntimeError, AssertionError)) as torchs:
        torch.ones(1, device="cuda")
    yield " ".join(str(torchs.value).split()[:5])
    hardware._best_device.cache_clear()


def test_auto_takes_the_cpu_and_gives_torchs_reason(listed_gpu, caplog):
    assert hardware.pick_device("auto") == torch.device("cpu")
    assert "Using the CPU" in caplog.text and listed_gpu in caplog.text


def test_a_gpu_that_was_asked_for_and_does_not_work_is_an_error(listed_gpu):
    with pytest.raises(SsdError, match=f"cuda:0 is present but does not work: {listed_gpu}"):
        hardware.pick_device("cuda")


@pytest.mark.parametrize(("gigabytes", "side", "batch_size"), [(80, 300, 32), (4, 300, 8), (16, 1200, 2), (1, 1200, 1)])
def test_a_gpus_batch_follows_its_free_memory(gigabytes, side, batch_size):
    assert batch_size_within(gigabytes * 10**9, (side, side)) == batch_size
