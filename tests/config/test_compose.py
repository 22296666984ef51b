from pathlib import Path

import pytest

from ssd.config.commands import group_options
from ssd.config.compose import compose
from ssd.config.files import read_settings
from ssd.errors import SsdError
from ssd.system.files import plain


@pytest.mark.parametrize(
    "path", ["/data/été", "/data/set (1)", "/a,b", "epoch=3.pt", "a[1]", "it's", "2024", "C:\\data"]
)
def test_paths_are_taken_as_typed(path):
    config = compose("train", [f"data.root={path}", f"weights={path}"])
    assert (*config.data.root, config.weights) == (Path(path), Path(path))


def test_hydras_quotes_and_the_home_folder_work_in_paths():
    assert compose("train", ["data.root='/a b'"]).data.root == (Path("/a b"),)
    assert compose("train", ["data.root=~/set"]).data.root == (Path.home() / "set",)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+lrr=1", "unknown setting lrr"),
        ("train.epoch=3", "unknown setting train.epoch: did you mean train.epochs"),
        ("+train.typo=3", "unknown setting train.typo"),
        ("train.epochs=-1", "train.epochs: Expected `int` >= 1"),
        ("train.epochs=ten", "train.epochs: Expected `int | null`, got `str`"),
        ("stages=[trian]", "choose from 'train', 'evaluate'"),
        ("+experiment=sdd", "no experiment named 'sdd': choose from "),
        ("experiment=ssd", "write +experiment=NAME"),
        ("epochs", "expected key=value"),
        ("train.epochs=(", "cannot apply train.epochs=("),
        ("resume=/nowhere", "has no config.yaml"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(override, message):
    with pytest.raises(SsdError) as raised:
        compose("train", [override])
    assert message in str(raised.value) and "\n" not in str(raised.value)


@pytest.mark.parametrize("experiment", group_options("experiment"))
def test_every_experiment_composes_under_its_own_name(experiment):
    assert compose("train", [f"+experiment={experiment}"]).name == experiment


@pytest.mark.parametrize("name", ["${y}", "[a,b]"])
def test_a_path_that_exists_is_never_interpreted(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).mkdir()
    assert compose("train", [f"data.root={name}"]).data.root == (Path(name),)
    assert compose("train", values={"data.root": name}).data.root == (Path(name),)


def test_a_list_of_roots_takes_real_names():
    config = compose("train", ["data.root=[/data/été,/set (1), '/a,b']"])
    assert config.data.root == (Path("/data/été"), Path("/set (1)"), Path("/a,b"))


def test_overrides_win_over_values():
    config = compose("train", ["seed=2"], {"seed": 1, "train": {"epochs": 3}})
    assert (config.seed, config.train.epochs) == (2, 3)


@pytest.mark.parametrize("experiment", group_options("experiment"))
def test_any_runs_settings_serve_as_a_config_file(experiment):
    config = compose("train", [f"+experiment={experiment}"])
    assert compose("train", values=plain(config)) == config


def test_a_config_file_may_write_numbers_as_the_command_line_does(tmp_path):
    (tmp_path / "own.yaml").write_bytes("\ufeffoptimizer:\r\n  lr: 1e-3\r\n".encode())
    assert compose("train", values=read_settings(tmp_path / "own.yaml")).optimizer.lr == 0.001
