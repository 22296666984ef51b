"""Tiny training runs, in this process or in real ones."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import torch

from ssd.checkpoint import read_checkpoint
from ssd.config.commands import COMMANDS
from ssd.config.compose import compose
from ssd.config.launch import prepare
from ssd.data.synthetic import write_scenes

ROOT = Path(__file__).parents[1]
TINY_CHECKPOINT = ROOT / "tests" / "stored" / "v1" / "best.pt"
TINY_MODEL = [
    "model.options.backbone=test_resnet",
    "model.options.backbone_stride=8",
    "model.options.strides=[8,16,32]",
    "model.options.width=32",
    "model.pretrained=false",
    "model.input_size=[96,128]",
]


def write_tiny_scenes(folder):
    write_scenes(folder, {"train": 24, "val": 8}, size=(160, 120), seed=1)
    return folder


def tiny(data, folder, *overrides):
    """Three steps to an epoch on the `scenes` fixture."""
    basics = ["stages=[train]", "train.epochs=2", "precision=fp32", "device=cpu"]
    return [*TINY_MODEL, *basics, f"data.root={data}", f"output_dir={folder}", *overrides]


def train(*overrides):
    from ssd.stages.train import run

    return run(compose("train", overrides))


def configs_for(command, words):
    return prepare(COMMANDS[command], words).configs


def start(*words, script="train.py", launcher=(), **options):
    return subprocess.Popen(
        [sys.executable, *launcher, ROOT / script, *map(str, words)],
        env={**os.environ, "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        **options,
    )


def torchrun(ranks):
    return ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]


def finish(process):
    """(exit status, output)"""
    output, _ = process.communicate(timeout=600)
    return process.returncode, output


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.001)


def weights(folder, name="last.pt"):
    return read_checkpoint(folder / "checkpoints" / name)["weights"]


def history(folder):
    """Without the timings."""
    lines = map(json.loads, (folder / "history.jsonl").read_text().splitlines())
    return [{key: value for key, value in line.items() if key not in ("seconds", "images_per_s")} for line in lines]


def assert_same_run(folder, expected):
    for name in ("last.pt", "best.pt"):
        torch.testing.assert_close(weights(folder, name), weights(expected, name), rtol=0, atol=0)
    assert history(folder) == history(expected)
