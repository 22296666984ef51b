"""Loss, gradients and detections against torchvision's own classes, with their weights."""

import pytest
import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from ssd.models import untrained_detector
from ssd.models.importers import import_detector, to_torchvision
from ssd.models.inference import InferenceModel
from ssd.models.loss import DetectionLoss
from ssd.preprocess.graph import Preprocess
from tests.models.references import cases

CLASSES = ["a", "b", "c"]
# As fractions of the image. The last is too small to reach any overlap threshold.
BOXES = torch.tensor([[0.11, 0.13, 0.62, 0.71], [0.42, 0.33, 0.93, 0.58], [0.713, 0.822, 0.786, 0.879]])


def torchvision_model(name):
    if name == "ssdlite320":
        return detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=4)
    if name == "ssd300_vgg16":
        with pytest.MonkeyPatch.context() as patch:  # VGG's classifier is discarded, and slow to make
            patch.setattr(nn, "Linear", type("Linear", (nn.Linear,), {"__init__": tiny_linear}))
            return detection.ssd300_vgg16(weights_backbone=None, num_classes=4)
    backbone = resnet_fpn_backbone(
        backbone_name="resnet18", weights=None, returned_layers=[2, 3, 4], extra_blocks=LastLevelP6P7(256, 256)
    )
    return detection.RetinaNet(backbone, 3, fixed_size=(160, 128))


def tiny_linear(self, *_, initialize=nn.Linear.__init__):
    initialize(self, 1, 1)


@pytest.fixture(scope="module", params=["ssdlite320", "ssd300_vgg16", "mlperf_retinanet"])
def pair(request):
    name = request.param
    torch.manual_seed(0)
    theirs = torchvision_model(name)
    config = cases.experiment(name, *(cases.SMALL_RETINANET if name == "mlperf_retinanet" else ()))
    fresh = {key: tensor.clone() for key, tensor in theirs.state_dict().items()}
    images = torch.randint(0, 256, (2, *config.model.input_size, 3), dtype=torch.uint8)
    if name == "ssdlite320":  # BatchNorm on its initial statistics would pass on nothing of the image
        norms = [layer for layer in theirs.modules() if isinstance(layer, nn.BatchNorm2d)]
        for layer in norms:
            layer.momentum = None
        with torch.no_grad():
            theirs.head(
                list(theirs.backbone(Preprocess(untrained_detector(config.model, CLASSES).spec)(images)).values())
            )
        for layer in norms:
            layer.momentum = 0.03
    elif name == "ssd300_vgg16":  # or pixels of 0..255 would saturate the softmax
        theirs.backbone.features[0].weight.data /= 50
        images = images[:1]
    else:  # so that the score threshold and the limit per level both bite
        for parameter in theirs.head.classification_head.parameters():
            if parameter.ndim == 4:
                nn.init.normal_(parameter, std=0.015)
        theirs.head.classification_head.cls_logits.bias.data.fill_(-3.5)
        theirs.head.classification_head.cls_logits.weight.data *= 4
    return import_detector(theirs.state_dict(), config.model, CLASSES), theirs, config, images, fresh


def as_torchvision_input(images):
    return list(images.permute(0, 3, 1, 2) / 255)


@torch.no_grad()
def test_same_detections_there_and_back(pair):
    ours, theirs, _, images, _ = pair
    inputs = as_torchvision_input(images)
    outputs, detections = InferenceModel(ours.eval())(images), theirs.eval()(inputs)
    for index, found in enumerate(detections):
        expected = found["boxes"], found["scores"], found["labels"] - int(ours.background)
        cases.assert_same_detections(cases.image_detections(outputs, index), expected, 0.05, 5e-5)
    if ours.background:
        torch.testing.assert_close(to_torchvision(ours)(inputs), detections)


def test_same_loss_and_gradients(pair):
    ours, theirs, config, images, _ = pair
    boxes = [BOXES * torch.tensor(images.shape[2:0:-1] * 2), torch.zeros(0, 4)][: len(images)]
    labels = [torch.tensor([2, 0, 1]), torch.zeros(0, dtype=torch.int64)][: len(images)]
    targets = [{"boxes": b, "labels": n + int(ours.background)} for b, n in zip(boxes, labels, strict=True)]
    expected = theirs.train()(as_torchvision_input(images), targets)
    sum(expected.values()).backward()

    ours.train(config.train.norm != "frozen")
    loss = DetectionLoss(ours, config.loss)(
        *ours(Preprocess(ours.spec)(images).contiguous()), cases.padded(boxes, labels)
    )
    ((loss.classes + loss.boxes) / loss.weight).backward()
    torch.testing.assert_close(loss.classes / loss.weight, expected["classification"], rtol=1e-4, atol=0)
    torch.testing.assert_close(loss.boxes / loss.weight, expected["bbox_regression"], rtol=1e-4, atol=0)

    # Their gradients go through the importer as if they were weights, which puts them in our layout.
    gradients = {key: each.grad for key, each in theirs.named_parameters() if each.grad is not None}
    wanted = import_detector(theirs.state_dict() | gradients, config.model, CLASSES).state_dict()
    scale = nn.utils.get_total_norm(list(gradients.values()))
    for key, parameter in ours.named_parameters():
        if parameter.requires_grad:
            assert (parameter.grad - wanted[key]).norm() <= 0.01 * wanted[key].norm() + 1e-6 * scale, key


def test_same_initial_distributions(pair):
    _, _, config, _, fresh = pair
    theirs = import_detector(fresh, config.model, CLASSES).state_dict()
    for key, tensor in untrained_detector(config.model, CLASSES).state_dict().items():
        if theirs[key].min() == theirs[key].max():
            assert torch.equal(tensor, theirs[key]), key
        elif tensor.numel() > 2000:
            assert tensor.std().item() == pytest.approx(theirs[key].std().item(), rel=0.1), key
