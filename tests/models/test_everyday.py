import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch

from ssd.boxes import encode, iou
from ssd.config.compose import compose
from ssd.core.detections import Detections
from ssd.core.steps import Normalize
from ssd.data.dataset import open_dataset
from ssd.errors import SsdError
from ssd.evaluation.measure import measure
from ssd.evaluation.metrics import Source
from ssd.evaluation.table import DetectionTable
from ssd.models import build_detector, make_spec, untrained_detector
from ssd.models.backbones import Pretrained, TimmBackbone
from ssd.models.borrowed import backbone_within
from ssd.models.postprocess import Postprocess
from ssd.models.sizing import fit_input_size
from ssd.training.start import recipe_of
from tests.evaluation.cases import make_split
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
    "backbone",
    ["test_efficientnet", "test_convnext", "test_nfnet", "test_vit", "test_byobnet", "mobilenetv3_small_050"],
)
def test_any_timm_backbone_at_any_size_has_a_default_box_for_each_output(backbone):
    overrides = [f"model.options.backbone={backbone}", "model.input_size=[80,112]", "model.options.width=8"]
    overrides.append("model.options.backbone_stride=16")
    detector = untrained_detector(compose("train", overrides).model, ["a", "b"])
    logits, deltas = detector(torch.rand(2, 3, 80, 112))
    assert (logits.shape, deltas.shape) == ((2, len(detector.anchors), 2), (2, len(detector.anchors), 4))
    if backbone != "test_vit":  # DDP needs a gradient for every trainable tensor
        (logits.sum() + deltas.sum()).backward()
        assert all(each.grad is not None for each in detector.parameters() if each.requires_grad)


def test_an_input_that_is_not_whole_patches_is_refused():
    with pytest.raises(SsdError, match=r"test_vit cannot take this model\.input_size: .* patch size \(16\)"):
        TimmBackbone("test_vit", None, (100, 100), range(8, 33), 0)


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
    command = [
        sys.executable,
        ROOT / "train.py",
        f"data.root={scenes}",
        f"output_dir={tmp_path / 'run'}",
        "model.pretrained=imagenet",
    ]
    result = subprocess.run(command, env=offline, capture_output=True, text=True)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1 and "model.backbone_file=FILE" in line and "model.pretrained=false" in line


@pytest.mark.parametrize("backbone", ["test_efficientnet", "test_vit", "inception_v3"])
def test_a_backbone_gets_the_normalisation_that_it_was_trained_with(backbone):
    spec = make_spec(compose("train", [f"model.options.backbone={backbone}"]).model, ["a"])
    trained = timm.get_pretrained_cfg(backbone)
    assert spec.preprocess[-1] == Normalize(tuple(trained.mean), tuple(trained.std))


def test_a_given_normalisation_is_kept():
    steps = "[{op:resize,interpolation:bilinear,antialias:false},{op:to_float},{op:normalize,mean:[0],std:[2]}]"
    spec = make_spec(compose("train", [*TINY_MODEL, f"model.preprocess={steps}"]).model, ["a"])
    assert spec.preprocess[-1] == Normalize((0,), (2,))


def test_default_boxes_suit_the_levels_of_a_backbone_with_no_fine_map():
    overrides = ["model.options.backbone=test_vit", "model.input_size=[64,96]", "model.options.width=8"]
    detector = untrained_detector(compose("train", overrides).model, ["a"])
    sides = [float(level[0, 2] - level[0, 0]) for level in detector.anchors.split(detector.level_sizes)]
    assert (detector.grids, sides) == ([(4, 6), (2, 3)], [64, 128])


@pytest.mark.parametrize(
    ("overrides", "factor"),
    [
        ([], 0.4),
        (["model.pretrained=imagenet"], 0.2),
        (["model.pretrained=false"], 1),
        (["model.pretrained=false", "optimizer.backbone_lr_factor=0.5"], 0.5),
    ],
)
def test_a_backbone_from_scratch_learns_at_the_full_rate(overrides, factor):
    assert recipe_of(compose("train", overrides)).optimizer.backbone_lr_factor == factor


@pytest.mark.parametrize(("image", "antialias"), [((1024, 768), False), ((4000, 3000), True)])
def test_photos_far_larger_than_the_input_are_antialiased(scenes, image, antialias):
    spec = make_spec(compose("train").model, ["a"], with_boxes(scenes, image, np.divide(image, 20)))
    assert spec.preprocess[0].antialias == antialias


def test_the_sizes_differ_in_pixels_only_where_there_are_pixels_to_spare(scenes):
    detailed, plain = with_boxes(scenes, (1000, 1000), (50, 50)), with_boxes(scenes, (200, 200), (90, 90))
    assert [fit_input_size(detailed, scale)[0] for scale in (0.75, 1, 1.25)] == [416, 576, 704]
    assert [fit_input_size(plain, scale)[0] for scale in (0.75, 1, 1.25)] == [256, 256, 256]


@pytest.mark.parametrize("count", [170, 330])
def test_every_object_of_a_crowded_image_is_kept_and_scored(count):
    """From the outputs of a perfect network, in which ten default boxes answer for each object."""
    corners = [(x, y, x + 20, y + 20) for y in range(0, 480, 24) for x in range(0, 480, 24)][:count]
    split = make_split([[(0, *box) for box in corners]], classes=["a"])
    config = compose("train", [*TINY_MODEL, "model.input_size=[480,480]"])
    detector = build_detector(make_spec(config.model, split.classes, split))
    owners = torch.arange(len(detector.anchors)) // 10
    truth = torch.tensor(corners).float()[owners.clamp(max=count - 1)]
    logits = (5 - owners / 100).where(owners < count, -20)
    deltas = encode(truth, detector.anchors, detector.box_weights)
    boxes, scores, labels, (kept,) = Postprocess(detector)(logits[None, :, None], deltas[None])
    found = DetectionTable.stack([Detections(*(part[0, :kept].numpy() for part in (boxes, scores, labels)))])
    metrics = measure(split, found, Source("perfect"), config.evaluation)
    assert (kept, metrics.coco["AP"]) == (count, pytest.approx(1))
    assert f"up to {metrics.max_detections} detections" in metrics.caveats[0]


@pytest.mark.parametrize("way", ["file", "hub"])
def test_a_backbone_is_taken_out_of_another_detector(way, scenes, tmp_path, monkeypatch):
    from safetensors.torch import save_file
    from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

    from ssd.models import borrowed
    from ssd.training.start import initial_detector

    theirs = torch.nn.ModuleDict({"backbone": resnet_fpn_backbone(backbone_name="resnet18", weights=None)}).eval()
    save_file(theirs.state_dict(), tmp_path / "model.safetensors")
    monkeypatch.setattr(borrowed, "hf_hub_download", lambda _, name: tmp_path / name)
    source = f"model.backbone_file={tmp_path / 'model.safetensors'}" if way == "file" else "model.pretrained=a/b"
    config = compose("train", [f"data.root={scenes}", source, "model.options.backbone=resnet18"])
    split, images = open_dataset(config.data).split("train"), torch.rand(1, 3, 64, 64)
    ours = initial_detector(config.model, split, None, seed=0).eval()
    torch.testing.assert_close(ours.backbone(images)[-1], theirs.backbone.body(images)["3"], rtol=1e-3, atol=1e-3)
    with pytest.raises(SsdError, match="holds no mobilenetv4"):
        initial_detector(compose("train", ["model.pretrained=a/b"]).model, split, None, seed=0)


def test_a_deeper_backbone_is_not_taken_for_a_shallower_one():
    detector = {f"backbone.{key}": tensor for key, tensor in timm.create_model("resnet34").state_dict().items()}
    assert backbone_within(detector, timm.create_model("resnet34", features_only=True, out_indices=[2, 3]))
    assert backbone_within(detector, timm.create_model("resnet18", features_only=True)) is None
