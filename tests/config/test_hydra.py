"""The habits of Hydra's users, with its real plugins."""

import csv
import json
import subprocess
import sys

import pytest
import yaml

from ssd.cli.main import main
from ssd.config.commands import COMMANDS, group_options
from ssd.config.compose import compose
from ssd.config.files import flatten, read_settings
from ssd.config.schema import field_types
from tests.runs import ROOT, TINY_MODEL, configs_for, train, weights

QUICK = [*TINY_MODEL, "stages=[train]", "train.max_steps=2", "precision=fp32"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def own_configs(tmp_path):
    (tmp_path / "conf/experiment").mkdir(parents=True)
    (tmp_path / "conf/experiment/mine.yaml").write_text(
        "# @package _global_\ndefaults:\n  - ssd_fast\n  - _self_\n"
        "name: mine\noutput_dir: runs/${name}-${seed}\ntrain: {epochs: 7}\nmodel: {options: {width: 64}}\n"
    )
    (tmp_path / "conf/whole.yaml").write_text(
        "defaults:\n  - train\n  - _self_\n  - override model: ssdlite320\nseed: 9\n"
    )
    return ["--config-dir", "conf"]


def shown(capsys, *words):
    assert main(["train", *words]) == 0
    return capsys.readouterr().out


def swept(folder):
    return list(csv.DictReader((folder / "sweep.csv").read_text().splitlines()))


def test_cfg_and_resolve_print_the_settings_and_run_nothing(capsys, tmp_path):
    words = ["output_dir=runs/${name}", "data.root=/data/set (1)", "--cfg", "job"]
    assert yaml.safe_load(shown(capsys, *words))["output_dir"] == "runs/${name}"
    resolved = yaml.safe_load(shown(capsys, *words, "--resolve"))
    assert (resolved["output_dir"], resolved["data"]["root"]) == ("runs/ssd", "/data/set (1)")
    assert yaml.safe_load(shown(capsys, "-c", "job", "-p", "optimizer"))["name"] == "adamw"
    assert list(tmp_path.iterdir()) == []


def test_info_shows_the_defaults_list_and_the_plugins(tmp_path):
    status, output = in_a_process(tmp_path, "+experiment=ssd_fast", "--info")
    assert status == 0 and "experiment/ssd_fast" in output and "JoblibLauncher" in output


def test_an_own_experiment_has_its_defaults_list_and_interpolation(own_configs):
    [config] = configs_for("train", [*own_configs, "+experiment=mine", "seed=3"])
    assert (config.model.input_scale, config.train.epochs, str(config.output_dir)) == (0.62, 7, "runs/mine-3")


def test_config_name_picks_an_own_primary_config(own_configs, capsys):
    job = yaml.safe_load(shown(capsys, *own_configs, "--config-name", "whole", "--cfg", "job"))
    assert (job["seed"], job["model"]["architecture"]) == (9, "ssdlite320")


def test_a_config_file_interpolates_settings_and_reads_no_environment(tmp_path, capsys):
    (tmp_path / "mine.yaml").write_text("output_dir: runs/${name}-${seed}\nseed: 1")
    assert str(configs_for("train", ["--config", "mine.yaml", "seed=2"])[0].output_dir) == "runs/ssd-2"
    for sneaky in ("${oc.env:HOME}", "${ oc.env :HOME}", "${${name}:HOME}"):
        (tmp_path / "mine.yaml").write_text(yaml.safe_dump({"name": "oc.env", "augment": [{"name": sneaky}]}))
        assert main(["train", "--config", "mine.yaml", "--cfg", "job", "--resolve"]) == 1
        assert "plain data" in capsys.readouterr().err


@pytest.mark.parametrize("more", [[], ["hydra.job.chdir=true", "hydra.output_subdir=.hydra"]])
def test_hydra_run_dir_is_the_runs_folder(scenes, tmp_path, more):
    assert main(["train", f"data.root={scenes}", *QUICK, "hydra.run.dir=my runs/${name}", *more]) == 0
    assert (tmp_path / "my runs/ssd/checkpoints/best.pt").exists() and not (tmp_path / "outputs").exists()
    assert (tmp_path / "my runs/ssd/.hydra/overrides.yaml").exists() == bool(more)


def test_hydras_folder_on_the_command_line_wins_over_an_experiments(own_configs, scenes, tmp_path):
    words = ["train", *own_configs, "+experiment=mine", f"data.root={scenes}", *QUICK]
    assert main([*words, "hydra.run.dir=one"]) == 0
    assert main([*words, "-m", "seed=1", "hydra.sweep.dir=many", "hydra.job.chdir=true"]) == 0
    assert (tmp_path / "one/config.yaml").exists() and (tmp_path / "many/0/config.yaml").exists()
    assert not (tmp_path / "runs").exists()


def test_jobs_with_folders_of_their_own_have_their_table_above_them(own_configs, scenes, tmp_path):
    assert main(["train", "-m", *own_configs, "+experiment=mine", f"data.root={scenes}", *QUICK, "seed=1,2"]) == 0
    assert [row["result"] for row in swept(tmp_path / "runs")] == ["runs/mine-1/0", "runs/mine-2/1"]


def test_a_glob_sweeps_a_group(tmp_path):
    assert main(["train", "-m", "model=glob(mlperf_ssd*)", "data.root=absent", "output_dir=all"]) == 1
    assert [row["model"] for row in swept(tmp_path / "all")] == ["mlperf_ssd1200", "mlperf_ssd300"]


def test_a_sweep_ends_with_a_table_and_its_runs_can_be_compared(scenes, tmp_path, capsys):
    words = ["-m", f"data.root={scenes}", *QUICK, "optimizer.lr=0.01,0.001", "hydra.sweep.dir=grid"]
    table = shown(capsys, *words).rpartition("job ")[2]
    assert table.split()[:3] == ["optimizer.lr", "AP", "seconds"]
    for row in swept(tmp_path / "grid"):
        assert read_settings(tmp_path / row["result"] / "config.yaml")["optimizer"]["lr"] == float(row["optimizer.lr"])
        assert float(row["AP"]) == json.loads((tmp_path / row["result"] / "history.jsonl").read_text())["AP"]
    assert main(["compare", "grid", "output_dir=compared"]) == 0
    runs = json.loads((tmp_path / "compared/comparison.json").read_text())["runs"]
    assert [(run["run"], run["optimizer.lr"]) for run in runs] == [("grid/0", "0.01"), ("grid/1", "0.001")]


def test_a_job_that_fails_does_not_stop_the_rest(scenes, tmp_path):
    assert main(["train", "-m", f"data.root=absent,{scenes}", *QUICK, "output_dir=both"]) == 1
    assert [row["result"] for row in swept(tmp_path / "both")] == ["FAILED", "both/1"]


def test_a_mistake_in_any_swept_value_is_found_before_the_first_job(tmp_path, capsys):
    assert main(["train", "-m", "train.epochs=1,2,ten"]) == 1
    assert "train.epochs" in capsys.readouterr().err and list(tmp_path.iterdir()) == []


def in_a_process(tmp_path, *words):
    """Plugins set up logging anew when they are imported, which would close pytest's streams."""
    result = subprocess.run([sys.executable, ROOT / "train.py", *words], cwd=tmp_path, capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_launchers_run_jobs_in_other_processes(launcher, scenes, tmp_path, own_configs):
    (tmp_path / "seed.yaml").write_text(f"data: {{root: {scenes}}}")
    (tmp_path / "note.py").write_text("import os\nclass Pid:\n def started(self, *_): open(f'pid-{os.getpid()}', 'w')")
    words = ["--config", "seed.yaml", *QUICK, "seed=1,2", "callbacks=[{_target_:note.Pid}]", "output_dir=jobs"]
    more = ["hydra.launcher.n_jobs=2"] if launcher == "joblib" else []
    status, output = in_a_process(tmp_path, "-m", f"hydra/launcher={launcher}", *words, *more)
    assert status == 0, output
    assert [read_settings(tmp_path / f"jobs/{job}/config.yaml")["seed"] for job in (0, 1)] == [1, 2]
    assert len(list(tmp_path.glob("pid-*"))) == 2 and len(swept(tmp_path / "jobs")) == 2


@pytest.mark.parametrize(("flags", "message"), [(["-m"], "srun"), ([], "add -m")])
def test_slurm_never_trains_on_the_login_node(flags, message, scenes, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    status, output = in_a_process(tmp_path, *flags, "hydra/launcher=submitit_slurm", f"data.root={scenes}", *QUICK)
    assert status == 1 and "Traceback" not in output
    assert message in output.splitlines()[-1] and not list(tmp_path.rglob("*.pt"))


def test_optuna_maximises_the_validation_ap(scenes, tiny_checkpoint, tmp_path):
    search = [
        "hydra/sweeper=optuna",
        "hydra.sweeper.n_trials=3",
        "hydra.sweeper.n_jobs=1",
        "hydra.sweeper.sampler.seed=1",
    ]
    run = [
        f"data.root={scenes}",
        f"weights={tiny_checkpoint}",
        "stages=[train]",
        "train.max_steps=2",
        "output_dir=study",
    ]
    status, output = in_a_process(tmp_path, "-m", *search, *run, "optimizer.lr=tag(log,interval(1e-4,0.3))")
    assert status == 0, output
    scores = [float(row["AP"]) for row in swept(tmp_path / "study")]
    best = yaml.safe_load((tmp_path / "study/optimization_results.yaml").read_text())["best_value"]
    assert best == max(scores) > min(scores)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_setting_can_be_given_without_a_plus(name, capsys):
    model = ["model=ssd"] * (name in ("benchmark", "import_checkpoint"))
    assert main([name, *model, "--cfg", "job"]) == 0
    present = flatten(yaml.safe_load(capsys.readouterr().out))
    keys = set(field_types(COMMANDS[name].schema)) - {"model.given"}  # which is derived
    keys = {key for key in keys if not key.startswith("adapter")}  # a group with no default, whose keys are all open
    assert [key for key in keys if not any(f"{each}.".startswith(f"{key}.") for each in present)] == []


@pytest.mark.parametrize("model", group_options("model"))
def test_every_model_has_every_setting(model):
    keys = {path.stem: set(read_settings(path)) for path in (ROOT / "configs/model").glob("*.yaml")}
    assert keys[model] >= keys["ssd"] - {"backbone"}  # only the everyday model takes your own


def test_classes_are_chosen_in_either_form():
    assert compose("train", ["data.classes=[cat,red blood cell]"]).data.classes == ("cat", "red blood cell")
    assert compose("train", ["data.classes={cat:pet,7:null}"]).data.classes == {"cat": "pet", 7: None}
    assert compose("train", ["data.classes.cat=pet"]).data.classes == {"cat": "pet"}


@pytest.mark.parametrize("way", ["nothing", "override", "experiment", "file"])
def test_a_given_setting_counts_in_fine_tuning_even_if_it_is_the_default(
    way, scenes, tiny_checkpoint, tmp_path, own_configs
):
    (tmp_path / "wide.yaml").write_text("model: {options: {width: 64}}")
    given = {
        "nothing": [],
        "override": ["model.options.width=64"],
        "experiment": [*own_configs, "+experiment=mine"],
        "file": ["--config", "wide.yaml"],
    }[way]
    words = [
        f"data.root={scenes}",
        f"weights={tiny_checkpoint}",
        "stages=[train]",
        "train.max_steps=1",
        "output_dir=run",
    ]
    assert main(["train", *given, *words]) == 0
    width = len(weights(tmp_path / "run")["head.predictors.0.weight"][0])
    assert width == (32 if way == "nothing" else 64)
    [again] = configs_for("train", ["--config", "run/config.yaml"])
    assert list(again.model.given) == read_settings(tmp_path / "run/config.yaml")["model"]["given"]


def test_the_api_works_inside_the_users_own_hydra_application(scenes, tmp_path):
    import hydra

    with hydra.initialize(version_base="1.3"):
        assert (train(f"data.root={scenes}", *QUICK, "output_dir=run") / "history.jsonl").exists()
        assert hydra.compose(overrides=["+mine=1"]).mine == 1
