"""What the manual claims of the training recipe: its precisions, its compiler, its clipping and its accuracy."""

import shutil

import pytest
import torch

from ssd import api
from ssd.data.synthetic import write_scenes
from ssd.system.files import read_history
from tests.runs import history, tiny, train, weights


@pytest.fixture(scope="module")
def in_fp32(scenes, tmp_path_factory):
    return history(train(*tiny(scenes, tmp_path_factory.mktemp("fp32"))))


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_follows_float32_without_equalling_it(precision, in_fp32, scenes, tmp_path):
    losses = [line["loss"] for line in history(train(*tiny(scenes, tmp_path, f"precision={precision}")))]
    assert losses == pytest.approx([line["loss"] for line in in_fp32], rel=0.1)
    assert losses[0] != in_fp32[0]["loss"]
    assert {tensor.dtype for tensor in weights(tmp_path).values() if tensor.is_floating_point()} == {torch.float32}


@pytest.mark.parametrize(
    "backend",
    [
        "aot_eager",  # it traces both passes as the default does, without the minutes of C++
        pytest.param(
            "inductor", marks=[pytest.mark.slow, pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")]
        ),
    ],
)
def test_a_compiled_run_has_the_eager_runs_losses(backend, in_fp32, scenes, tmp_path, monkeypatch):
    compile, graphs = torch.compile, []

    def counting(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend(backend)(graph, inputs)

    monkeypatch.setattr(torch, "compile", lambda function, **_: compile(function, backend=counting))
    losses = [line["loss"] for line in history(train(*tiny(scenes, tmp_path, "train.compile=true")))]
    assert losses == pytest.approx([line["loss"] for line in in_fp32], rel=0.02)
    assert 2 <= len(graphs) <= 4  # the network and the loss, and not again for each number of objects


def test_clipping_bounds_the_length_of_a_step(scenes, tmp_path):
    plain_sgd = ["optimizer.name=sgd", "optimizer.momentum=0", "optimizer.weight_decay=0", "optimizer.lr_scaling=none"]
    one_step = [*plain_sgd, "schedule.decay=none", "schedule.warmup=0", "train.ema=false", "train.max_steps=1"]

    def after(name, *words):
        tensors = weights(train(*tiny(scenes, tmp_path / name, *one_step, *words)))
        return torch.cat([each.flatten() for key, each in tensors.items() if key.endswith(("weight", "bias"))])

    start = after("start", "optimizer.lr=1e-30")
    assert (after("clipped", "optimizer.lr=1", "optimizer.clip_norm=0.05") - start).norm() == pytest.approx(
        0.05, rel=1e-3
    )
    assert (after("free", "optimizer.lr=1", "optimizer.clip_norm=null") - start).norm() > 1


def test_the_default_recipe_is_accurate_on_held_out_scenes(tmp_path):
    write_scenes(tmp_path / "scenes", {"train": 128, "val": 48}, size=(160, 128), seed=5)
    words = ["stages=[train]", "train.epochs=8", "train.eval_every=8", "model.input_size=[128,160]", "precision=fp32"]
    last = read_history(api.train(tmp_path / "scenes", *words, experiment="ssd", output_dir=tmp_path / "run"))[-1]
    assert last["AP"] > 0.64 and last["AP50"] > 0.88  # 0.72 and 0.95 were measured


def test_mlflow_gets_the_settings_and_the_same_figures_as_the_history(scenes, tmp_path, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'mlflow.db'}")
    monkeypatch.chdir(tmp_path)
    folder = train(*tiny(scenes, tmp_path / "run", "train.mlflow=true"))
    client = mlflow.MlflowClient()
    [run] = client.search_runs([client.get_experiment_by_name("ssd").experiment_id])
    assert (run.info.status, run.data.params["train.epochs"]) == ("FINISHED", "2")
    logged = client.get_metric_history(run.info.run_id, "val/AP")
    assert [(each.step, each.value) for each in logged] == [(line["step"], line["AP"]) for line in history(folder)]
    assert len(client.get_metric_history(run.info.run_id, "train/loss")) == 6
