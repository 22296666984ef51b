from pathlib import Path

import pytest

from ssd.errors import SsdError
from ssd.prediction.sources import find_sources


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "set [1]"
    for name in ("a/x.JPG", "b/x.JPG", "b/clip.mp4", "b/._x.JPG", ".cache/y.png", "notes.txt", "dir.png/é.png"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def names(source):
    return [found.name.as_posix() for found in find_sources(source)]


def test_a_folder_gives_its_media_at_any_depth(folder):
    assert names(folder) == ["a/x.JPG", "b/clip.mp4", "b/x.JPG", "dir.png/é.png"]


def test_names_from_a_glob_are_distinct_and_never_climb_out(folder, monkeypatch):
    monkeypatch.chdir(folder / "a")
    assert names(Path("../*/*.JPG")) == ["a/x.JPG", "b/x.JPG"]
    assert names(Path("../b/clip.mp4")) == ["clip.mp4"]


@pytest.mark.parametrize(("name", "message"), [("absent.jpg", "does not exist"), ("*.gif", "holds no image")])
def test_no_match_is_an_error(tmp_path, name, message):
    with pytest.raises(SsdError, match=message):
        find_sources(tmp_path / name)
