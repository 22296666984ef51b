import os

import pytest
import torch

from ssd.checkpoint import load_detector, read_checkpoint, save_detector
from ssd.errors import SsdError
from ssd.system.files import FORMAT_VERSION
from tests.runs import ROOT


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_checkpoint_of_every_version_opens_whole_and_still_detects(version, scenes):
    import ssd

    stored = ROOT / "tests" / "stored" / f"v{version}" / "best.pt"
    torch.testing.assert_close(load_detector(stored).state_dict(), read_checkpoint(stored)["weights"], rtol=0, atol=0)
    assert len(ssd.load(stored).predict(next(scenes.glob("val/*.jpg")))) > 0


def test_saving_and_loading_gives_the_same_model_through_plain_weights_only(tiny_checkpoint, tmp_path):
    original = load_detector(tiny_checkpoint)
    save_detector(tmp_path / "epoch=3.pt", original)
    assert torch.load(tmp_path / "epoch=3.pt", weights_only=True)["format_version"] == FORMAT_VERSION
    images = torch.rand(1, 3, 96, 128)
    torch.testing.assert_close(load_detector(tmp_path / "epoch=3.pt")(images), original(images), rtol=0, atol=0)


def test_pickled_objects_are_refused_and_never_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"format_version": 1, "spec": MakesFolder()}, tmp_path / "model.pt")
    with pytest.raises(SsdError, match="something other than tensors and plain data"):
        load_detector(tmp_path / "model.pt")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"architecture":"ssd"', '"architecture":"os.system"', "unknown architecture"),
        ('"test_resnet"', '"local-dir:/tmp"', "no backbone named"),
        ('"width":32', '"width":16', "do not fit its own settings"),
        ('"format_version":1', '"format_version":99', "format version 99.*upgrade"),
    ],
)
def test_a_file_chooses_nothing_to_import_and_newer_files_are_refused(tiny_checkpoint, tmp_path, old, new, message):
    checkpoint = read_checkpoint(tiny_checkpoint)
    torch.save(checkpoint | {"spec": checkpoint["spec"].replace(old, new)}, tmp_path / "model.pt")
    with pytest.raises(SsdError, match=message):
        load_detector(tmp_path / "model.pt")
