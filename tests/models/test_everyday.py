import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch

from ssd.boxes import iou
from ssd.config.compose import compose
from ssd.data.dataset import open_dataset
from ssd.errors import SsdError
from ssd.models import build_detector, make_spec, untrained_detector
from ssd.models.backbones import Pretrained, TimmBackbone
from ssd.models.everyday import fit_input_size
from ssd.models.loss import DetectionLoss
from ssd.models.matching import Targets, match_aligned
from tests.runs import ROOT, TINY_MODEL


def with_boxes(scenes, image, box):
    """The scenes' records, with every image and every box of the given (width, height)."""
    split = open_dataset(compose("train", [f"data.root={scenes}"]).data).split("train")
    return replace(split, sizes=np.tile(image, (len(split), 1)), boxes=np.tile([0.0, 0, *box], (len(split.boxes), 1)))


def test_input_size_follows_image_shape_and_object_size(scenes):
    large, small = (fit_input_size(with_boxes(scenes, (2048, 1371), box)) for box in ((900, 900), (50, 50)))
    assert (large, small) == ((224, 320), (512, 768))
    assert fit_input_size(with_boxes(scenes, (320, 320), (8, 8))) == (320, 320)  # enlarging adds no detail


def test_default_boxes_are_fitted_to_odd_shapes(scenes):
    settings = compose("train", TINY_MODEL).model
    split = with_boxes(scenes, (128, 96), (70, 12))
    thin = torch.tensor([25.0, 38, 95, 50])
    fitted, unfitted = (build_detector(make_spec(settings, split.classes, data)) for data in (split, None))
    assert iou(thin, fitted.anchors).max() > 0.7 > iou(thin, unfitted.anchors).max()


@pytest.mark.parametrize(
    "backbone", ["test_efficientnet", "test_convnext", "test_nfnet", "test_vit", "mobilenetv3_small_050"]
)
def test_any_timm_backbone_at_any_size_has_a_default_box_for_each_output(backbone):
    overrides = [f"model.options.backbone={backbone}", "model.input_size=[80,112]", "model.options.width=8"]
    overrides.append("model.options.backbone_stride=16")
    detector = untrained_detector(compose("train", overrides).model, ["a", "b"])
    logits, deltas = detector(torch.rand(2, 3, 80, 112))
    assert (logits.shape, deltas.shape) == ((2, len(detector.anchors), 3), (2, len(detector.anchors), 4))
    if backbone != "test_vit":  # DDP needs a gradient for every trainable tensor
        (logits.sum() + deltas.sum()).backward()
        assert all(each.grad is not None for each in detector.parameters() if each.requires_grad)


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet"])
def test_folding_frozen_layers_keeps_the_pretrained_features(name, tmp_path):
    source = timm.create_model(name)
    source(torch.rand(4, 3, 64, 64) * 5)  # moves BatchNorm's statistics
    torch.save(source.state_dict(), tmp_path / "weights.pt")
    folded, whole = (
        TimmBackbone(name, Pretrained(tmp_path / "weights.pt"), (64, 64), range(8, 33), frozen) for frozen in (4, 0)
    )
    images = torch.rand(1, 3, 64, 64)
    torch.testing.assert_close(folded(images), whole(images), atol=1e-4, rtol=1e-4)
    assert len(folded.state_dict()) < len(whole.state_dict())
    with pytest.raises(SsdError, match="does not hold weights of test_convnext"):
        TimmBackbone("test_convnext", Pretrained(tmp_path / "weights.pt"), (64, 64), range(8, 33), 0)


def test_offline_the_error_says_how_to_go_on(scenes, tmp_path):
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    command = [sys.executable, ROOT / "train.py", f"data.root={scenes}", f"output_dir={tmp_path / 'run'}"]
    result = subprocess.run(command, env=offline, capture_output=True, text=True)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1 and "model.backbone_file=FILE" in line and "model.pretrained=false" in line


@pytest.mark.parametrize(("min_negatives", "learns"), [(64, True), (0, False)])
def test_a_background_image_lowers_false_alarms(min_negatives, learns):
    config = compose("train", [*TINY_MODEL, f"loss.min_negatives={min_negatives}"])
    detector = untrained_detector(config.model, ["a"])
    logits, deltas = (torch.zeros(1, len(detector.anchors), size, requires_grad=True) for size in (2, 4))
    loss = DetectionLoss(detector, config.loss)(logits, deltas, Targets(torch.zeros(1, 1, 4), torch.tensor([[-1]])))
    (loss.classes + loss.boxes).backward()
    assert int((logits.grad[..., 1] > 0).sum()) == (64 if learns else 0)
    assert not deltas.grad.any()


def test_aligned_matching_prefers_good_predictions_and_shares_no_default_box():
    anchors = torch.tensor([[x, 0.0, x + 10, 10] for x in range(40)])
    targets = Targets(torch.tensor([[[5.0, 0, 15, 10], [11, 0, 21, 10], [0, 0, 0, 0]]]), torch.tensor([[0, 0, -1]]))
    predicted = anchors.clone()[None]
    predicted[0, 19] = targets.boxes[0, 1]  # far from the object, but right about it
    matched, aim = match_aligned(targets, anchors, predicted, torch.ones(1, 40, 1))
    assert matched[0, [5, 7, 9, 11, 19, 30]].tolist() == [0, 0, 1, 1, 1, -1]
    assert aim[0, [5, 11, 19, 30]].tolist() == pytest.approx([1, 1, 1, 0])
    assert 0 < aim[0, 7] < aim[0, 6] < 1
