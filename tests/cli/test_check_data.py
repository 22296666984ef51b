import json

import PIL.Image
import pytest
import torch

from ssd.cli.check_data import run
from ssd.config.compose import compose
from ssd.data.checks.preview import coverage
from tests.data.folders import VAL, coco_2017, opened, ultralytics, write_coco


def checked(root, folder, *overrides):
    run(compose("check_data", overrides, {"data.root": root, "output_dir": folder}))
    return json.loads((folder / "data_check.json").read_text())


def test_it_reports_and_draws_despite_an_unreadable_image(tmp_path):
    (ultralytics(tmp_path / "data") / "images/train/b.jpg").write_bytes(b"")
    result = checked(tmp_path / "data", tmp_path / "out", "samples=4", 'recipe=["model.input_size=[64,96]"]')
    assert {name: (s["images"], s["boxes"]) for name, s in result["splits"].items()} == {"train": (3, 3), "val": (1, 2)}
    assert [problem["kind"] for problem in result["problems"]] == ["unreadable_image"]
    assert result["default_box_coverage"]["input_size"] == [64, 96]
    assert PIL.Image.open(tmp_path / "out/contact_sheet.jpg").size == (2 * 96 + 4, 2 * 64 + 4)


def test_a_folder_with_only_a_validation_split_is_checked(tmp_path):
    write_coco(tmp_path / "data/val.json", tmp_path / "data", VAL)
    result = checked(tmp_path / "data", tmp_path / "out")
    assert (list(result["splits"]), result["default_box_coverage"]) == (["val"], None)


def test_coverage_is_measured_in_input_pixels(tmp_path):
    split = opened(coco_2017(tmp_path)).split("train")
    anchors = torch.tensor([[0.0, 0, 128, 96], [16, 12, 48, 36]])  # the large dog and the cat, stretched 2 x 3
    result = coverage(split, anchors, input_size=(96, 128))
    assert (result.share, result.per_class) == (pytest.approx(2 / 3), {"cat": 1.0, "dog": 0.5})
