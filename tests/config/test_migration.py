"""The settings of two runs, as version 0.1 wrote them."""

import shutil

import pytest

from ssd.config.compose import compose
from ssd.models import untrained_detector
from ssd.stages.train import stored_settings
from ssd.training.run_folder import RunFolder
from ssd.training.schedule import Schedule
from tests.runs import TINY_CHECKPOINT, configs_for

EVERYDAY, REFERENCE = (TINY_CHECKPOINT.with_name(f"{name}.yaml") for name in ("everyday", "reference"))


def run_with(settings, folder):
    shutil.copy(settings, folder / "config.yaml")
    return RunFolder(folder)


def test_an_old_runs_settings_give_its_own_network_and_start():
    (config,) = configs_for("train", ["--config", str(EVERYDAY)])
    detector = untrained_detector(config.model, ["a"])
    assert (type(detector.neck).__name__, type(detector.head).__name__) == ("TopDownNeck", "MultiboxHead")
    assert config.model.pretrained == "imagenet"


@pytest.mark.parametrize(("images", "classes", "epochs"), [(100, 1, 40), (60, 2, 67), (100, 10, 80), (448, 7, 20)])
def test_a_resumed_run_keeps_its_settings_and_its_length(tmp_path, images, classes, epochs):
    run = run_with(EVERYDAY, tmp_path)
    config = compose("train", [f"resume={tmp_path}"])
    schedule = Schedule.for_images(images, config.train, config.schedule, classes)
    assert schedule.total_steps == epochs * schedule.steps_per_epoch
    assert run.differences(stored_settings(config)) == []


def test_a_run_on_generated_scenes_keeps_its_length(tmp_path):
    (tmp_path / "config.yaml").write_text(EVERYDAY.read_text().replace("root: /data", "root: null"))
    assert compose("train", [f"resume={tmp_path}"]).train.epochs == 20


def test_a_reference_run_is_continued_by_its_command(tmp_path):
    config = compose("train", ["+experiment=mlperf_ssd300", "data.root=/data"])
    assert run_with(REFERENCE, tmp_path).differences(stored_settings(config)) == []


def test_a_users_own_file_only_loses_the_setting_that_is_gone(tmp_path):
    (tmp_path / "mine.yaml").write_text("train: {device_augment: true, epochs: 3}")
    assert configs_for("train", ["--config", str(tmp_path / "mine.yaml")]) == [compose("train", ["train.epochs=3"])]
