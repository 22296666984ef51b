"""The whole pipeline, as a user runs it."""

import json
import os
import subprocess
import sys

import pytest
import timm
from safetensors.torch import save_file

from tests.runs import ROOT, TINY_MODEL

# Imported by the command and by every Python process that it starts. It notes each attempt, and blocks it.
NO_NETWORK = """
import os, sys
def block(event, arguments):
    if event == "socket.getaddrinfo" or (event == "socket.connect" and isinstance(arguments[1], tuple)):
        with open(os.environ["ATTEMPTS"], "a") as file:
            print(event, arguments, file=file)
        raise OSError("no network")
sys.addaudithook(block)
"""


@pytest.fixture(scope="module")
def run(scenes, tmp_path_factory):
    """With `CI` unset, sockets blocked and a backbone in the hub's cache."""
    home = tmp_path_factory.mktemp("home")
    (home / "sitecustomize.py").write_text(NO_NETWORK)
    repository = home / "hub" / "models--timm--test_resnet.r160_in1k"
    for folder in ("refs", "snapshots/0"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs" / "main").write_text("0")
    save_file(timm.create_model("test_resnet").state_dict(), repository / "snapshots" / "0" / "model.safetensors")
    environment = {key: value for key, value in os.environ.items() if key != "CI" and "TELEMETRY" not in key}
    environment |= {
        "HOME": str(home),
        "HF_HUB_CACHE": str(home / "hub"),
        "PYTHONPATH": str(home),
        "ATTEMPTS": str(home / "attempts"),
    }
    words = [
        *TINY_MODEL,
        "model.pretrained=true",
        f"data.root={scenes}",
        "train.epochs=2",
        "benchmark.quick_seconds=0.2",
    ]
    command = [sys.executable, ROOT / "train.py", "+experiment=ssd", *words]
    result = subprocess.run(command, env=environment, cwd=home, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    [folder] = (home / "outputs").iterdir()
    return folder, result, home / "attempts"


def test_one_command_leaves_every_result_and_ends_with_the_table(run):
    folder, result, _ = run
    expected = "config.yaml checkpoints/best.pt checkpoints/last.pt history.jsonl metrics.json mlperf.log report.html"
    assert all((folder / name).stat().st_size for name in [*expected.split(), "export/model.xml", "export/export.json"])
    rows = json.loads((folder / "benchmark" / "benchmark.json").read_text())["rows"]
    assert [row["runtime"] for row in rows][:2] == ["torch", "openvino"]
    assert all(row["p50_ms"] <= row["p99_ms"] and row["images_per_s"] > 0 for row in rows)
    assert "images/s" in result.stdout.partition("\n\nRun: ")[0].split("\n\n")[-1]


def test_it_attempts_no_connection_and_no_library_chatters(run):
    _, result, attempts = run
    assert not attempts.exists(), attempts.read_text()
    assert result.stderr == ""
