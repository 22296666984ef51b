from pathlib import Path

import pytest

from ssd.config.compose import compose, group_options, read_settings, sweep
from ssd.errors import SsdError
from ssd.system.files import plain


@pytest.mark.parametrize(
    "path", ["/data/été", "/data/set (1)", "/a,b", "epoch=3.pt", "/x/${y}", "[1]", "2024", "C:\\data"]
)
def test_paths_are_taken_as_typed(path):
    config = compose("train", [f"data.root={path}", f"weights={path}"])
    assert config.data.root == config.weights == Path(path)


def test_hydras_quotes_and_the_home_folder_work_in_paths():
    assert compose("train", ["data.root='/a b'"]).data.root == Path("/a b")
    assert compose("train", ["data.root=~/set"]).data.root == Path.home() / "set"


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


def test_values_are_never_resolved_and_overrides_win():
    config = compose("train", ["seed=2"], {"name": "${oc.env:HOME}", "seed": 1, "train": {"epochs": 3}})
    assert (config.name, config.seed, config.train.epochs) == ("${oc.env:HOME}", 2, 3)
    with pytest.raises(SsdError, match=r"unknown setting model\._target_"):
        compose("train", values={"model": {"_target_": "os.system"}})


def test_a_sweep_is_every_combination_and_leaves_lists_and_real_paths_whole(tmp_path):
    (folder := tmp_path / "a,b").mkdir()
    fixed = ["stages=[train,export]", f"data.root={folder}"]
    assert sweep("train", [*fixed, "seed=range(2)", "weights=x.pt,y.pt"]) == [
        [*fixed, f"seed={seed}", f"weights={name}"] for seed in (0, 1) for name in ("x.pt", "y.pt")
    ]


@pytest.mark.parametrize("experiment", group_options("experiment"))
def test_any_runs_settings_serve_as_a_config_file(experiment):
    config = compose("train", [f"+experiment={experiment}"])
    assert compose("train", values=plain(config)) == config


def test_a_config_file_may_write_numbers_as_the_command_line_does(tmp_path):
    (tmp_path / "own.yaml").write_bytes("\ufeffoptimizer:\r\n  lr: 1e-3\r\n".encode())
    assert compose("train", values=read_settings(tmp_path / "own.yaml")).optimizer.lr == 0.001
