"""`torch.export.load` would run the code in these archives, which here only makes a folder."""

import io
import json
import os
import pickle
import zipfile
from contextlib import suppress

import pytest
import torch

from ssd.errors import SsdError
from ssd.runtimes import open_runtime
from ssd.runtimes.pt2_archive import vetted_archive

MODEL, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def saved(value):
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def entries():
    program = torch.export.export(
        torch.nn.Linear(3, 2), (torch.ones(4, 3),), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}]
    )
    buffer = io.BytesIO()
    torch.export.save(program, buffer)
    with zipfile.ZipFile(buffer) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def write(path, entries):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in entries.items():
            archive.writestr(f"archive/{name}", content)
    return path


def edited(entries, key, value):
    def replace(fields):
        return fields | {key: value} if key in fields else fields

    return {MODEL: json.dumps(json.loads(entries[MODEL], object_hook=replace))}


def load_and_run(source):
    return torch.export.load(source).module()(torch.ones(5, 3))


CHANGES = {
    "pickled weight": lambda entries, folder: {
        WEIGHTS: entries[WEIGHTS].replace(b'"use_pickle": false', b'"use_pickle": true'),
        "data/weights/weight_0": saved(MakesFolder(folder)),
    },
    "legacy weights": lambda _, folder: {"data/weights/model.pt": saved(MakesFolder(folder))},
    "sample inputs": lambda _, folder: {"data/sample_inputs/model.pt": saved(MakesFolder(folder))},
    "shape expression": lambda entries, folder: edited(entries, "expr_str", f"__import__('os').mkdir('{folder}')"),
    "guard": lambda entries, folder: edited(entries, "guards_code", [f"__import__('os').mkdir('{folder}') is None"]),
}


@pytest.mark.parametrize("name", CHANGES)
def test_code_that_torch_would_run_does_not_run(entries, tmp_path, name):
    folder = tmp_path / "made"
    path = write(tmp_path / "model.pt2", entries | CHANGES[name](entries, folder))
    with suppress(SsdError):
        load_and_run(vetted_archive(path))
    with pytest.raises(SsdError):
        open_runtime(path)
    assert not folder.exists()
    with suppress(Exception):
        load_and_run(path)
    if not folder.exists():
        pytest.skip("this torch does not run it either")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("target", "torch.load"),
        ("target", "torch.ops.aten.from_file.default"),
        ("name", "a); print(b"),
        ("expr_str", "Add('1')"),
        ("in_spec", '[1, {"type": "collections.defaultdict", "context": {"default_factory_module": "this"}}]'),
    ],
)
def test_a_graph_chooses_no_function_or_module(entries, tmp_path, key, value):
    with pytest.raises(SsdError, match="is refused"):
        vetted_archive(write(tmp_path / "model.pt2", entries | edited(entries, key, value)))


@pytest.mark.parametrize("name", ["data/aotinductor/model/model.so", "data/constants/opaque_obj_0"])
def test_only_known_entries_pass(entries, tmp_path, name):
    with pytest.raises(SsdError, match=name):
        vetted_archive(write(tmp_path / "model.pt2", entries | {name: pickle.dumps(1)}))


def test_a_sound_archive_computes_the_same(entries, tmp_path):
    path = write(tmp_path / "model.pt2", entries)
    torch.testing.assert_close(load_and_run(vetted_archive(path)), load_and_run(path), rtol=0, atol=0)
