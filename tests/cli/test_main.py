import subprocess
import sys

import pytest
import torch

from ssd.cli.main import main
from ssd.config.commands import COMMANDS
from ssd.models.inference import InferenceModel
from ssd.system.files import new_output_dir
from tests.runs import ROOT


@pytest.mark.parametrize("command", COMMANDS)
def test_help_gives_an_example_and_the_settings(command, capsys):
    assert main([command.replace("_", "-"), "--help"]) == 0
    summary, examples, *_ = (text := capsys.readouterr().out).split("\n\n")
    assert "\n" not in summary and examples.lstrip().startswith(("python ", "ssd "))
    assert "Settings, with their defaults" in text


def test_help_and_config_errors_load_no_heavy_library():
    program = (
        "import sys; from ssd.cli.main import main; main(['--help']); main(['train', '--help']);"
        "status = main(['train', 'train.epochs=ten']);"
        "assert not {'torch', 'numpy', 'openvino'} & set(sys.modules); sys.exit(status)"
    )
    result = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, "error: train.epochs: Expected `int | null`, got `str`\n")


@pytest.mark.parametrize(
    "word", ["data.root=/no/such/folder", "weights=/no/such.pt", "device=tpu", "model.options.backbone=rsnet"]
)
def test_a_wrong_path_or_name_is_one_line(word, scenes, tmp_path, capsys):
    assert main(["train", f"data.root={scenes}", f"output_dir={tmp_path}", word]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert word.partition("=")[2] in line


def test_a_batch_too_large_for_memory_is_one_line(tiny_checkpoint, scenes, tmp_path, capsys, monkeypatch):
    def allocate(*_):
        return torch.empty(2**58, dtype=torch.uint8)

    monkeypatch.setattr(InferenceModel, "forward", allocate)
    assert main(["evaluate", f"weights={tiny_checkpoint}", f"data.root={scenes}", f"output_dir={tmp_path}"]) == 1
    assert capsys.readouterr().err == "error: out of memory: try a smaller batch_size\n"


def test_runs_started_in_the_same_second_get_their_own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len({new_output_dir(None, "train") for _ in range(5)}) == 5
