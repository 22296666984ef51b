"""Importing checkpoints and loading pretrained backbones, from files and from torch's hub cache."""

import argparse
import urllib.error
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save_file
from torchvision import models
from torchvision.models.detection.image_list import ImageList

from ssd.checkpoint import load_detector
from ssd.cli import import_checkpoint
from ssd.config.compose import compose
from ssd.errors import SsdError
from ssd.models import build_detector, make_spec, untrained_detector
from ssd.models.backbones import Pretrained
from ssd.models.finetune import carry_over
from ssd.models.importers import import_detector, to_torchvision
from tests.models.references import cases

COCO_WEIGHTS = models.detection.SSDLite320_MobileNet_V3_Large_Weights.COCO_V1


@pytest.fixture(autouse=True)
def hub_cache(tmp_path, monkeypatch):
    """An empty cache, and no network behind it."""

    def offline(*_, **__):
        raise urllib.error.URLError("offline")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", offline)
    folder = tmp_path / "hub" / "checkpoints"
    folder.mkdir(parents=True)
    return folder


@pytest.fixture(scope="module")
def ssdlite():
    return models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None).state_dict()


def run(folder, model, source, *overrides):
    words = [f"model={model}", f"source={source}", f"output_dir={folder / 'out'}", *overrides]
    return load_detector(import_checkpoint.run(compose("import_checkpoint", words)))


def saved(folder, content):
    torch.save(content, folder / "source.pth")
    return folder / "source.pth"


def pretrained(name, file, *overrides):
    return build_detector(make_spec(cases.model_settings(name, *overrides), ["a"]), Pretrained(file))


def test_coco_weights_load_by_name_and_start_a_fine_tune(tmp_path, hub_cache, ssdlite):
    torch.save(ssdlite, hub_cache / Path(COCO_WEIGHTS.url).name)
    detector = run(tmp_path, "ssdlite320", "COCO_V1")
    classes = detector.spec.classes
    assert (len(classes), classes[0], classes[11], classes[89]) == (90, "person", "unused-12", "toothbrush")
    assert detector.spec.trained
    torch.testing.assert_close(to_torchvision(detector).state_dict(), ssdlite, atol=0, rtol=0)

    target = untrained_detector(cases.model_settings("ssdlite320"), ["dog", "quokka"])
    assert carry_over(detector, target).kept_classes == ("dog",)
    key = "head.classification_head.module_list.0.1.weight"
    assert torch.equal(target.state_dict()[key][1::3], ssdlite[key][18::91])  # COCO's id for dog


def test_a_failed_download_names_the_address(tmp_path):
    with pytest.raises(SsdError, match=f"offline.*{COCO_WEIGHTS.url}"):
        run(tmp_path, "ssdlite320", "COCO_V1")
    assert not (tmp_path / "out").exists()


def test_a_training_checkpoint_from_several_gpus_with_its_flags(tmp_path):
    source = untrained_detector(cases.model_settings("ssdlite320", "model.pretrained=true"), ["x", "y"]).state_dict()
    content = {"model": {f"module.{key}": each for key, each in source.items()}, "args": argparse.Namespace(lr=1)}
    detector = run(tmp_path, "ssdlite320", saved(tmp_path, content), "classes=[cat,dog]")
    assert detector.spec.classes == ("cat", "dog") and detector.spec.options["full_tail"]
    torch.testing.assert_close(detector.state_dict(), source, atol=0, rtol=0)


def test_mlperfs_label_map_names_the_classes():
    names = {label: f"name {label}" for label in range(80, -1, -1)}
    checkpoint = {"model": cases.formula_weights("ssd300"), "label_map": names}
    detector = import_detector(checkpoint, cases.model_settings("mlperf_ssd300"))
    assert detector.spec.classes == tuple(f"name {label}" for label in range(1, 81))


def test_a_pickled_module_is_never_unpickled(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    for content in (torch.nn.Conv2d(1, 1, 1), {"model": Touch()}):
        with pytest.raises(SsdError, match=r"refused.*docs/models\.md"):
            run(tmp_path, "mlperf_ssd1200", saved(tmp_path, content))
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("model", "change", "classes", "message"),
    [
        ("mlperf_ssd300", dict, None, "not weights of mlperf_ssd300"),
        ("ssd", dict, None, "no published format"),
        ("ssdlite320", dict, ["a", "b"], "need 90 distinct"),
        ("ssdlite320", list, None, "expected a state dict"),
        ("ssdlite320", lambda tensors: dict(list(tensors.items())[1:]), None, "Missing key"),
        ("ssdlite320", lambda tensors: tensors | {"more": torch.ones(1)}, None, "Unexpected key"),
    ],
)
def test_weights_that_do_not_fit_are_refused(ssdlite, model, change, classes, message):
    with pytest.raises(SsdError, match=message):
        import_detector(change(ssdlite), cases.model_settings(model), classes)


def test_vgg_takes_torchvisions_features_and_rescales_any_others(tmp_path, hub_cache):
    with pytest.raises(SsdError, match=r"cannot fetch.*model\.backbone_file"):
        pretrained("ssd300_vgg16", None)
    features = models.vgg.make_layers(models.vgg.cfgs["D"]).state_dict(prefix="features.")
    torch.save(features, hub_cache / Path(models.VGG16_Weights.IMAGENET1K_FEATURES.url).name)
    first = features["features.0.weight"]
    assert torch.equal(pretrained("ssd300_vgg16", None).backbone.features[0].weight, first)
    other = pretrained("ssd300_vgg16", saved(tmp_path, features), "model.options.backbone=VGG16_Weights.IMAGENET1K_V1")
    torch.testing.assert_close(other.backbone.features[0].weight[:, 0] * 255 * 0.229, first[:, 0])


@torch.no_grad()
def test_timms_mobilenet_is_the_same_function_in_torchvisions_modules(tmp_path):
    torch.manual_seed(0)
    theirs, images = timm.create_model("mobilenetv3_large_100", bn_eps=1e-3, bn_momentum=1.0), torch.randn(4, 3, 64, 64)
    theirs(images)  # gives every BatchNorm statistics of its own
    save_file(theirs.state_dict(), tmp_path / "model.safetensors")
    ours = pretrained("ssdlite320", tmp_path / "model.safetensors", "model.pretrained=true")
    torch.testing.assert_close(ours.backbone(images)["1"], theirs.eval().forward_features(images), atol=1e-3, rtol=1e-3)
    with pytest.raises(SsdError, match="full_tail"):
        pretrained("ssdlite320", tmp_path / "model.safetensors")


@torch.no_grad()
def test_resnets_load_torchvisions_files_and_refuse_the_wrong_one(tmp_path):
    theirs, image = models.resnet18().eval(), torch.randn(1, 3, 64, 64)
    file = saved(tmp_path, theirs.state_dict())
    ours = pretrained("mlperf_retinanet", file, *cases.SMALL_RETINANET)
    torch.testing.assert_close(ours.backbone.body(image)[-1], torch.nn.Sequential(*list(theirs.children())[:-2])(image))
    with pytest.raises(SsdError, match="does not hold weights of resnet34"):
        pretrained("mlperf_ssd300", file)


@torch.no_grad()
def test_mlperfs_network_runs_in_torchvisions_class():
    ours = untrained_detector(cases.model_settings("mlperf_ssd300", "model.options.backbone=resnet18"), ["a"])
    theirs, image = to_torchvision(ours), torch.randn(1, 3, 300, 300)
    maps = list(theirs.backbone(image).values())
    outputs = theirs.head(maps)
    torch.testing.assert_close((outputs["cls_logits"], outputs["bbox_regression"]), ours(image), atol=1e-3, rtol=1e-3)
    (anchors,) = theirs.anchor_generator(ImageList(image, [(300, 300)]), maps)
    assert ((anchors - ours.anchors).abs().amax(1) > 1e-3).sum() == 19 * 6  # the edge cells of a 10 x 10 grid
