import copy
import json
import logging
import shutil
import time

import numpy as np
import pytest
import timm
import torch

from ssd.checkpoint import load_detector, read_checkpoint
from ssd.config.commands import group_options
from ssd.config.compose import compose
from ssd.data.dataset import open_dataset
from ssd.data.images import load_image
from ssd.errors import SsdError
from ssd.models import untrained_detector
from ssd.models.loss import DetectionLoss
from ssd.models.matching import Targets
from ssd.preprocess.graph import Preprocess
from ssd.preprocess.host import stretch
from ssd.training.callbacks import Callback
from ssd.training.learner import pick_norm
from ssd.training.loop import Trainer
from ssd.training.optimizer import base_lr, step_in_the_kernel, step_on_the_host
from ssd.training.schedule import Schedule
from ssd.training.start import initial_detector, trainable
from ssd.training.validation import Validation, validate
from tests.runs import finish, history, start, tiny, train, weights


def trainer_for(scenes, folder, *overrides, images=24, scores=None, callbacks=()):
    """With `scores`, evaluations give those APs in turn."""
    config = compose("train", tiny(scenes, folder, *overrides))
    dataset = open_dataset(config.data)
    split = trainable(dataset.split("train"), config.train).subset(range(images))
    detector = initial_detector(config.model, split, config.weights, config.seed)
    turns = iter(scores or [])

    def score(learner):
        return (
            Validation(next(turns), 0, None) if scores else validate(learner, dataset.split("val"), config.evaluation)
        )

    return Trainer(detector, split, score, config, folder, callbacks)


def fit(trainer):
    trainer.fit(time.monotonic())
    return trainer.state


def test_it_learns_its_training_images_and_stores_a_threshold(scenes, tmp_path):
    overrides = ["train.epochs=40", "train.eval_every=40", "augment=[]", "optimizer.lr=0.008"]
    trainer = trainer_for(
        scenes, tmp_path, *overrides, "train.batch_size=4", "optimizer.backbone_lr_factor=1", images=8
    )
    trainer.validate = lambda learner: validate(learner, trainer.split, compose("train").evaluation)
    assert fit(trainer).history[-1]["AP50"] > 0.8
    assert 0 < load_detector(tmp_path / "best.pt").spec.score_threshold < 1


@pytest.mark.parametrize(("images", "batch", "steps"), [(9, 4, 3), (3, 32, 1), (2, 1, 2)])
def test_awkward_batch_sizes_take_steps_even_on_a_one_cell_map(scenes, tmp_path, images, batch, steps):
    overrides = ["model.input_size=[32,32]", f"train.batch_size={batch}", "train.epochs=1"]
    trainer = trainer_for(scenes, tmp_path, *overrides, images=images)
    before = trainer.learner.detector.head.deltas.weight.clone()
    assert fit(trainer).step == steps
    assert not torch.equal(before, trainer.learner.detector.head.deltas.weight)


def test_validation_leaves_batch_norm_alone_and_frozen_layers_stay_frozen(scenes, tmp_path):
    seen = []

    class Watch(Callback):
        def evaluation_started(self, _):
            seen.append({name: value.clone() for name, value in trainer.learner.live.state_dict().items()})

        evaluated = evaluation_started

    torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "backbone.pt")
    local = f"model.backbone_file={tmp_path / 'backbone.pt'}"
    trainer = trainer_for(scenes, tmp_path, "train.eval_every=1", local, callbacks=[Watch()])
    initial = copy.deepcopy(trainer.learner.live.state_dict())
    fit(trainer)
    before, after, next_epoch, _ = seen
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    assert not torch.equal(next_epoch["neck.laterals.0.1.running_mean"], after["neck.laterals.0.1.running_mean"])
    unchanged = {
        name.split(".")[2] for name in initial if name.startswith("backbone") and initial[name].equal(after[name])
    }
    changed = {
        name.split(".")[2] for name in initial if name.startswith("backbone") and not initial[name].equal(after[name])
    }
    assert (unchanged, changed) == ({"conv1", "layer1"}, {"layer2"})


def test_the_averaged_model_has_batch_norm_statistics_that_fit_its_weights(scenes, tmp_path):
    trainer = trainer_for(scenes, tmp_path, "train.epochs=8", "augment=[]")
    fit(trainer)
    detector = trainer.learner.detector
    images = [stretch(load_image(trainer.split, index), detector.spec) for index in range(len(trainer.split))]
    pixels = trainer.learner.preprocess(torch.from_numpy(np.stack(images)))
    with torch.no_grad():
        stored, measured = detector(pixels)[1], copy.deepcopy(detector).train()(pixels)[1]
    assert (stored - measured).norm() / measured.norm() < 0.15  # 0.43 with BatchNorm's usual momentum


def test_accumulation_gives_the_whole_batchs_weights(scenes, tmp_path):
    same = ["train.norm=frozen", "optimizer.name=sgd", "loss.matching=best", "train.epochs=1"]
    whole = train(*tiny(scenes, tmp_path / "whole", *same))
    parts = train(*tiny(scenes, tmp_path / "parts", *same, "train.micro_batch_size=3"))
    torch.testing.assert_close(weights(parts), weights(whole), rtol=1e-4, atol=1e-6)
    assert history(parts)[0]["loss"] == pytest.approx(history(whole)[0]["loss"], rel=1e-5)


@pytest.mark.parametrize(
    ("override", "epochs", "best"),
    [("train.patience=2", 4, 2), ("train.target_ap=0.3", 2, 2), ("train.patience=null", 6, 5)],
)
def test_stopping_rules_and_the_best_checkpoint(scenes, tmp_path, override, epochs, best):
    kept = {}

    class Keep(Callback):
        def evaluated(self, history):
            kept[len(history)] = trainer.learner.detector.head.deltas.bias.detach().clone()

    scores = [0.1, 0.3, 0.2, 0.2, 0.4, 0.1]
    trainer = trainer_for(scenes, tmp_path, override, "train.epochs=6", images=8, scores=scores, callbacks=[Keep()])
    assert len(fit(trainer).history) == epochs
    assert torch.equal(read_checkpoint(tmp_path / "best.pt")["weights"]["head.deltas.bias"], kept[best])


def test_a_spent_time_budget_ends_the_run_with_a_scored_model(scenes, tmp_path):
    state = fit(trainer_for(scenes, tmp_path, "train.epochs=1000", "train.max_minutes=1e-9"))
    assert (state.step, len(state.history), (tmp_path / "best.pt").exists()) == (1, 1, True)


def test_a_slow_start_does_not_use_up_the_warm_up(scenes, tmp_path):
    factors = []

    class Watch(Callback):
        def stepped(self, step, share_done, loss, lr_factor):
            factors.append(lr_factor)

    overrides = "train.max_steps=3", "train.max_minutes=6000", "schedule.warmup=1", "schedule.decay=none"
    trainer = trainer_for(scenes, tmp_path, *overrides, callbacks=[Watch()])
    trainer.fit(time.monotonic() - 60 * 5000)
    assert factors == pytest.approx([0.1, 0.4, 0.7])
    resumed = trainer_for(scenes, tmp_path, *overrides)
    resumed.restore(read_checkpoint(tmp_path / "last.pt")["training"])
    assert resumed.schedule == trainer.schedule


def test_a_loss_that_stays_non_finite_names_step_and_images_and_keeps_the_checkpoint(scenes, tmp_path):
    class Poison(Callback):
        def epoch_started(self, epoch):
            if epoch == 2:
                trainer.learner.criterion.anchors = trainer.learner.criterion.anchors * torch.nan

    trainer = trainer_for(scenes, tmp_path, "train.epochs=5", "train.eval_every=1", callbacks=[Poison()])
    with pytest.raises(SsdError, match=r"not finite at step 8, on train_\d+\.jpg"):
        fit(trainer)
    last = read_checkpoint(tmp_path / "last.pt")
    assert last["training"]["state"]["step"] == 3
    assert all(tensor.isfinite().all() for tensor in last["weights"].values())


@pytest.mark.parametrize("cache_mb", [0, 100])
def test_a_few_unreadable_images_are_skipped_and_many_stop_the_run(scenes, tmp_path, cache_mb, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("ssd"), "propagate", True)
    data = shutil.copytree(scenes, tmp_path / "data")
    images = sorted((data / "train").glob("*.jpg"))
    images[0].write_bytes(images[0].read_bytes()[:900])
    assert list(fit(trainer_for(data, tmp_path / "few", f"train.cache_mb={cache_mb}")).unreadable) == [0]
    assert images[0].name in caplog.text
    for image in images[:8]:
        image.write_bytes(b"")
    with pytest.raises(SsdError, match="too many training images are unreadable"):
        fit(trainer_for(data, tmp_path / "many", f"train.cache_mb={cache_mb}"))


def test_fine_tuning_takes_the_model_from_the_file_at_a_new_size(scenes, tmp_path, tiny_checkpoint):
    words = [f"weights={tiny_checkpoint}", f"data.root={scenes}", f"output_dir={tmp_path}", "model.input_size=[96,160]"]
    train(*words, "stages=[train]", "train.max_steps=1", "optimizer.lr=1e-5")
    spec = load_detector(tmp_path / "checkpoints" / "best.pt").spec
    assert (spec.options["backbone"], spec.input_size) == ("test_resnet", (96, 160))
    assert history(tmp_path)[0]["AP50"] > 0.5


def test_tensorboard_gets_the_same_figures_as_the_history(scenes, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    train(*tiny(scenes, tmp_path, "train.tensorboard=true"))
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    first = json.loads((tmp_path / "history.jsonl").read_text().splitlines()[0])
    assert [event.step for event in events.Scalars("val/AP")] == [3, 6]
    assert sum(event.value for event in events.Scalars("train/loss")[:3]) / 3 == pytest.approx(first["loss"])


def test_one_overflowing_step_is_skipped_whole(scenes, tmp_path):
    trainer = trainer_for(scenes, tmp_path)
    before, steps = copy.deepcopy(trainer.learner.live.state_dict()), trainer.steps()
    poison = trainer.learner.live.register_forward_pre_hook(lambda _, inputs: inputs[0] * torch.inf)
    next(steps)
    after = trainer.learner.live.state_dict()
    assert all(torch.equal(after[name], tensor) for name, tensor in before.items() if tensor.is_floating_point())
    poison.remove()
    next(steps)
    assert (trainer.state.overflows, trainer.state.loss_count) == (0, 1)


def test_fine_tuning_refuses_another_backbone(scenes, tmp_path, tiny_checkpoint):
    with pytest.raises(SsdError, match="backbone=test_resnet, which fine-tuning cannot change"):
        train(*tiny(scenes, tmp_path, f"weights={tiny_checkpoint}", "model.options.backbone=resnet18"))


@pytest.mark.parametrize("finite", [True, False])
def test_a_step_on_the_host_equals_the_fused_kernels(finite):
    results = []
    for update in (step_in_the_kernel, step_on_the_host):
        weight = torch.nn.Parameter(torch.ones(3))
        weight.grad = torch.tensor([2.0, 4, 8])
        update(torch.optim.SGD([weight], lr=1, fused=True), torch.tensor(2.0), torch.tensor(finite))
        results.append(weight.tolist())
    assert results == [[0, -1, -3] if finite else [1, 1, 1]] * 2


@pytest.mark.parametrize(
    ("words", "synthetic", "epochs"), [([], False, 50), ([], True, 4), (["train.epochs=9"], True, 9)]
)
def test_generated_scenes_get_a_short_run_unless_a_length_is_given(words, synthetic, epochs):
    config = compose("train", words)
    schedule = Schedule.for_images(400, config.train, config.schedule, classes=5, synthetic=synthetic)
    assert schedule.total_steps == epochs * schedule.steps_per_epoch


@pytest.mark.parametrize(
    ("ranks", "batch_size", "norm"), [(1, 8, "local"), (2, 8, "sync"), (8, 32, "sync"), (32, 128, "sync")]
)
def test_the_default_batch_rate_and_normalisation_suit_the_ranks(ranks, batch_size, norm):
    config = compose("train")
    assert Schedule.for_images(500, config.train, config.schedule, ranks=ranks).batch_size == batch_size
    assert base_lr(config.optimizer, batch_size) == pytest.approx(config.optimizer.lr * (batch_size / 8) ** 0.5)
    assert pick_norm("auto", torch.device("cuda"), batch_size, ranks) == norm
    assert pick_norm("auto", torch.device("cuda"), 8 * ranks, ranks) == "local"


@pytest.mark.parametrize("experiment", sorted(set(group_options("experiment")) - {"pretrain"}))
def test_no_recipes_pass_reads_a_value_back(experiment):
    """A CUDA graph cannot wait for the device. Meta tensors have no values, so they show where a pass would."""
    config = compose("train", [f"+experiment={experiment}", "model.input_size=[288,288]"])
    detector = untrained_detector(config.model, ["a", "b"]).to("meta").train()
    images = torch.empty(2, 288, 288, 3, dtype=torch.uint8, device="meta")
    targets = Targets(torch.empty(2, 32, 4, device="meta"), torch.empty(2, 32, dtype=torch.int64, device="meta"))
    loss = DetectionLoss(detector, config.loss)(*detector(Preprocess(detector.spec)(images)), targets)
    (loss.classes + loss.boxes).backward()
    assert all(each.grad.is_meta for each in detector.parameters() if each.requires_grad)


def test_a_script_with_no_main_guard_can_use_loader_workers(scenes, tmp_path):
    (tmp_path / "script.py").write_text("""
from ssd.cli.main import run_command
print("the script begins")
raise SystemExit(run_command("train"))
""")
    status, output = finish(start(*tiny(scenes, tmp_path / "run", "train.workers=1"), script=tmp_path / "script.py"))
    assert status == 0 and output.count("the script begins") == 1, output
