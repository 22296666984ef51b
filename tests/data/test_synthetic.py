from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ssd.data import synthetic
from ssd.data.checks.summary import check
from ssd.data.images import load_image
from ssd.errors import SsdError
from tests.data.folders import opened


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(synthetic.platformdirs, "user_cache_path", lambda name: tmp_path / "cache" / name)
    monkeypatch.setattr(synthetic, "_COUNTS", {"train": 12, "val": 4})
    return tmp_path / "cache"


def test_the_seed_decides_the_scenes(tmp_path):
    def content(name, seed):
        synthetic.write_scenes(tmp_path / name, {"train": 2}, (64, 48), seed)
        return [file.read_bytes() for file in sorted((tmp_path / name).rglob("*.j*"))]

    assert content("first", 1) == content("again", 1) != content("other", 2)


def test_racing_first_uses_get_one_whole_clean_data_set(cache):
    (cache / f"ssd-suite/.partial-{synthetic._CACHE_NAME}/train").mkdir(parents=True)  # left by a crash
    with ThreadPoolExecutor(3) as pool:
        roots = set(pool.map(lambda _: synthetic.cached_scenes(), range(3)))
    dataset = opened(None)
    result = check(dataset, thorough=True)
    assert roots == set(dataset.roots)
    assert [split.images for split in result.splits.values()] == [12, 4]
    assert (result.classes, result.problems) == (synthetic.CLASSES, [])
    assert result.synthetic and dataset.split("train").synthetic and dataset.split("val").synthetic


def test_boxes_lie_on_the_shapes(cache):
    split = opened(None).split("train")
    for index in range(len(split)):
        brightness = load_image(split, index).max(axis=2)
        for left, top, right, bottom in np.round(split.boxes[split.rows(index)]).astype(int):
            assert (brightness[top:bottom, left:right] > 160).mean() > 0.25  # backgrounds are darker


def test_an_unwritable_cache_says_how_to_go_on(cache):
    cache.write_text("a file in the way")
    with pytest.raises(SsdError, match="XDG_CACHE_HOME"):
        opened(None)
