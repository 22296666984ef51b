"""Exports in the places where they get used: mismatched files, forks, pipes, odd terminals and a light install."""

import os
import re
import resource
import shutil
import subprocess
import sys
from importlib import metadata

import pytest
import torch

import ssd
from ssd.checkpoint import load_detector
from ssd.export.convert import write_model
from tests.runs import ROOT, finish, start


@pytest.fixture(scope="module")
def folder(tiny_checkpoint, scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployed")
    for suffix in (".xml", ".onnx"):
        write_model(load_detector(tiny_checkpoint), folder / f"model{suffix}")
    shutil.copy(tiny_checkpoint, folder / "model.pt")
    shutil.copy(min(scenes.glob("val/*.jpg")), folder / "photo.jpg")
    return folder


def python(program, *words, cwd, **environment):
    variables = {key: value for key, value in os.environ.items() if key != "OMP_NUM_THREADS"} | {
        "PYTHONPATH": str(ROOT)
    }
    command = [sys.executable, "-c", program, *words]
    return subprocess.run(command, cwd=cwd, env=variables | environment, capture_output=True, text=True, timeout=120)


def test_weights_from_another_export_or_with_one_wrong_byte_are_refused(folder, tiny_checkpoint, tmp_path):
    retrained = load_detector(tiny_checkpoint)
    with torch.no_grad():
        next(retrained.parameters()).mul_(1.5)
    write_model(retrained, tmp_path / "model.xml")
    shutil.copy(folder / "model.xml", tmp_path)
    damaged = bytearray((folder / "model.bin").read_bytes())
    damaged[len(damaged) // 2] ^= 1
    for content in ((tmp_path / "model.bin").read_bytes(), damaged):
        (tmp_path / "model.bin").write_bytes(content)
        with pytest.raises(ssd.SsdError, match=r"model.bin is damaged, or is from another export"):
            ssd.load(tmp_path / "model.xml")


FORKED = """
import os, sys, ssd
model = ssd.load(sys.argv[1], threads=2, throughput=sys.argv[2] == "True")
expected = len(model.predict(["photo.jpg"] * 4)[0])
if not os.fork():
    for attempt in (lambda: model, lambda: ssd.load(sys.argv[1], throughput=True)):
        try:
            print(len(attempt().predict(["photo.jpg"] * 2)[0]) == expected, flush=True)
        except ssd.SsdError as error:
            print(error, flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.parametrize("name", ["model.xml", "model.onnx", "model.pt"])
@pytest.mark.parametrize("throughput", [False, True])
def test_a_forked_child_works_or_is_told_why_not(folder, name, throughput):
    lines = python(FORKED, name, str(throughput), cwd=folder).stdout.splitlines()
    if name == "model.xml" and throughput:
        assert len(lines) == 2 and all("forked after a model was loaded" in line for line in lines)
    else:
        assert lines == ["True", "True"]


def test_a_closed_pipe_is_no_traceback_and_does_not_stop_the_work(folder, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    for words in (["--help"], ["--cfg", "job"], ["weights=model.xml", "source=photo.jpg", f"output_dir={tmp_path}"]):
        command = [sys.executable, ROOT / "scripts/predict.py", *words]
        result = subprocess.run(command, cwd=folder, stdout=writer, stderr=subprocess.PIPE, text=True)
        assert (result.returncode, result.stderr) == (0, "")
    assert (tmp_path / "predictions.json").exists()


def test_a_latin_1_terminal_is_no_traceback(tmp_path):
    program = "import logging, ssd.cli.terminal as t; t.show_only_our_messages(); logging.getLogger('ssd').info('猫')"
    result = python(program, cwd=tmp_path, PYTHONIOENCODING="latin-1")
    assert (result.stdout, result.stderr) == ("\\u732b\n", "")


@pytest.mark.parametrize(
    ("script", "words", "limit"),
    [
        *[
            ("export", ["weights=model.pt", f"export.targets=[{target}]"], 100_000)
            for target in ("openvino", "onnx", "torch")
        ],
        ("benchmark", ["weights=model.xml", "scenarios=[offline]", "quick_seconds=0.1"], 3000),
    ],
)
def test_a_failed_write_is_one_line_and_leaves_no_result(script, words, limit, folder, scenes, tmp_path):
    def restrict():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    words = [*words, f"data.root={scenes}", f"output_dir={tmp_path}"]
    status, output = finish(start(*words, script=f"scripts/{script}.py", cwd=folder, preexec_fn=restrict))
    assert status == 1 and "Traceback" not in output and re.search(r"error: .*(cannot|could not) write", output), output
    assert not [*tmp_path.glob("model*"), *tmp_path.glob("*.json")]


def light_modules():
    """The top-level modules of `requirements-runtime.txt` and of all that those packages require."""
    lines = (ROOT / "requirements-runtime.txt").read_text().splitlines()
    waiting, found = [line for line in lines if not line.startswith("#")], set()
    while waiting:
        name = re.match(r"[\w.-]+", waiting.pop())[0].lower().replace("_", "-")
        if name not in found:
            found.add(name)
            waiting += [each for each in metadata.requires(name) or () if ";" not in each]
    owners = metadata.packages_distributions()
    return {module for module, names in owners.items() if {name.lower().replace("_", "-") for name in names} & found}


ONLY_THESE = """
import sys
from importlib.machinery import PathFinder
allowed, find = set(sys.argv[1].split(",")), PathFinder.find_spec
def only_allowed(name, path=None, target=None):
    spec = find(name, path, target)
    places = spec and [spec.origin or "", *(spec.submodule_search_locations or ())]
    return None if places and "site-packages" in "".join(places) and name.partition(".")[0] not in allowed else spec
PathFinder.find_spec = only_allowed
from ssd.cli.main import main
sys.exit(main(sys.argv[2:]))
"""


@pytest.mark.parametrize(
    ("words", "works"),
    [
        ("predict weights=model.xml source=photo.jpg tile=64 format=coco", True),
        ("inspect model.xml", True),
        ("predict source=photo.jpg", False),
        ("train", False),
        ("evaluate weights=model.xml data.root=.", False),
        ("check-data", False),
    ],
)
def test_the_light_install_predicts_and_other_commands_say_what_to_install(words, works, folder):
    result = python(ONLY_THESE, ",".join(light_modules()), *words.split(), cwd=folder)
    if works:
        assert (result.returncode, result.stderr) == (0, "")
    else:
        assert result.returncode == 1 and re.fullmatch(r"error: .*pip install -r requirements.txt`\n", result.stderr)
