import os
import signal

import pytest

import ssd  # noqa: F401  It turns telemetry off, which must come before any test imports OpenVINO.

# Tiny models gain nothing from threads, and runs are bit for bit the same only at equal thread counts.
os.environ["OMP_NUM_THREADS"] = "1"
# A background job, such as `make test &`, starts with Ctrl-C ignored, and so would every process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """What is learnt about the tests' images stays out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A small generated data set, in COCO's layout."""
    from tests.runs import write_tiny_scenes

    return write_tiny_scenes(tmp_path_factory.mktemp("scenes"))


@pytest.fixture(scope="session")
def tiny_checkpoint():
    """A tiny detector trained on such scenes."""
    from tests.runs import TINY_CHECKPOINT

    return TINY_CHECKPOINT
