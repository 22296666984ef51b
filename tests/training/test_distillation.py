import itertools

import pytest
import torch
from transformers import Dinov2Config, Dinov2Model

from ssd.checkpoint import load_detector
from ssd.data.loader import Job
from ssd.errors import SsdError
from ssd.training.distillation import imitation_error
from tests.training.test_loop import fit, trainer_for


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    torch.manual_seed(0)
    Dinov2Model(Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=1)).save_pretrained(folder)
    return folder


@pytest.mark.parametrize(("weight", "imitates"), [(20, True), (0, False)])
def test_the_neck_learns_the_teachers_features(scenes, tmp_path, teacher, weight, imitates):
    trainer = trainer_for(scenes, tmp_path, f"teacher.name={teacher}", f"teacher.weight={weight}", "train.epochs=10")
    for _ in itertools.islice(trainer.steps(), 30):
        pass
    learner = trainer.learner
    pixels = learner.preprocess(trainer._dataset()[Job([0, 1, 2, 3], [(9, 0, n) for n in range(4)], True)].images)
    assert (imitation_error(learner.live(pixels)[2], learner.teacher(pixels)) < 0.6) == imitates


def test_the_checkpoint_is_a_plain_detector(scenes, tmp_path, teacher):
    fit(trainer_for(scenes, tmp_path, f"teacher.name={teacher}", "train.max_steps=1"))
    assert {name.partition(".")[0] for name in load_detector(tmp_path / "best.pt").state_dict()} == {
        "backbone",
        "neck",
        "head",
    }


def test_a_teacher_that_is_not_there_is_named(scenes, tmp_path):
    with pytest.raises(SsdError, match="cannot load the teacher"):
        trainer_for(scenes, tmp_path, f"teacher.name={tmp_path}")
