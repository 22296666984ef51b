"""The detectors that ship, on a real photo that matplotlib carries."""

import json

import matplotlib.cbook
import pytest
import torch
from safetensors.torch import save_file

import ssd
from ssd import pretrained
from ssd.checkpoint import load_detector, pack_detector
from ssd.cli.main import main
from ssd.config.compose import compose
from ssd.data.dataset import open_dataset
from ssd.errors import SsdError
from ssd.training.start import initial_detector

PORTRAIT = matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)


def test_predict_needs_no_weights(tmp_path):
    assert main(["predict", f"source={PORTRAIT}", f"output_dir={tmp_path}"]) == 0
    (image,) = json.loads((tmp_path / "predictions.json").read_text())["images"]
    assert image["detections"][0]["name"] == "person"


@pytest.mark.parametrize("name", ["ssd", "ssd_large"])
def test_each_finds_the_person(name):
    model = ssd.load(pretrained.FOLDER / f"{name}.safetensors")
    found = model.predict(PORTRAIT)
    left, top, right, bottom = found.boxes[0]
    assert model.classes[found.labels[0]] == "person" and right - left > 400 and bottom - top > 500


@pytest.mark.parametrize(("experiment", "name"), [("ssd_fast", "ssd"), ("ssd", "ssd"), ("ssd_large", "ssd_large")])
def test_every_size_starts_whole_from_its_detector_with_no_network(scenes, experiment, name, monkeypatch):
    monkeypatch.setattr("socket.socket", None)
    monkeypatch.setattr("ssd.models.backbones._cached_weights", None)
    config = compose("train", [f"+experiment={experiment}", f"data.root={scenes}"])
    started = initial_detector(config.model, open_dataset(config.data).split("train"), None, 0)
    source = load_detector(pretrained.FOLDER / f"{name}.safetensors")
    differing = {key for key, tensor in started.state_dict().items() if not tensor.equal(source.state_dict()[key])}
    assert differing == {"head.logits.weight", "head.logits.bias"}
    assert started.spec.options["anchor_shapes"] == source.spec.options["anchor_shapes"]


def test_a_packed_detector_gives_the_checkpoints_outputs(tiny_checkpoint, tmp_path):
    detector = load_detector(tiny_checkpoint)
    pack_detector(tmp_path / "packed.safetensors", detector)
    packed, images = load_detector(tmp_path / "packed.safetensors"), torch.randn(1, 3, *detector.spec.input_size)
    assert packed.spec == detector.spec
    torch.testing.assert_close(packed(images), detector(images), atol=0.05, rtol=0.01)


def test_other_safetensors_files_are_named(tmp_path):
    save_file({"weight": torch.ones(1)}, tmp_path / "backbone.safetensors")
    (tmp_path / "cut.safetensors").write_bytes(pretrained.DEFAULT.read_bytes()[:100_000])
    for name, message in (("backbone", "model.backbone_file"), ("cut", "cannot read")):
        with pytest.raises(SsdError, match=message):
            ssd.load(tmp_path / f"{name}.safetensors")
