import pytest
import torch
from msgspec import structs

from ssd.errors import SsdError
from ssd.models import untrained_detector
from ssd.models.finetune import carry_over
from tests.models.references import cases

RESNET18 = "model.options.backbone=resnet18"
MULTIBOX = "model.options.head=multibox"
SIZES = {  # of the source and the target
    "ssd": ((64, 64), (96, 128), ()),
    "mlperf_ssd300": ((260, 260), (264, 288), (RESNET18,)),
    "mlperf_ssd1200": ((392, 392), (392, 400), (RESNET18,)),
    "mlperf_retinanet": ((65, 65), (96, 128), (RESNET18,)),
    "ssd300_vgg16": ((268, 268), (268, 288), ()),
    "ssdlite320": ((64, 64), (96, 128), ()),
}


def build(name, size, classes, *overrides):
    return untrained_detector(structs.replace(cases.model_settings(name, *overrides), input_size=size), classes)


@pytest.mark.parametrize("name", SIZES)
@torch.no_grad()
def test_kept_classes_score_as_before_at_a_new_size_and_in_a_new_order(name):
    old_size, new_size, overrides = SIZES[name]
    torch.manual_seed(0)
    source = build(name, old_size, ["cat", "dog", "fox"], *overrides)
    for parameter in source.head.parameters():
        parameter.add_(0.1 * torch.randn_like(parameter))
    target = build(name, new_size, ["fox", "owl", "bat", "cat"], *overrides)
    summary = carry_over(source, target)
    assert (summary.kept_classes, summary.new_classes, summary.left) == (("fox", "cat"), ("owl", "bat"), ())
    assert "class rows kept by name: fox, cat; new classes: owl, bat" in str(summary)

    image = torch.randn(1, 3, *new_size)
    (old_logits, old_deltas), (logits, deltas) = source(image), target(image)
    lead = [0] if source.background else []
    old_columns, columns = ([*lead, *(len(lead) + label for label in labels)] for labels in ((2, 0), (0, 3)))
    assert len(target.anchors) == logits.shape[1]
    torch.testing.assert_close(logits[..., columns], old_logits[..., old_columns], rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(deltas, old_deltas, rtol=1e-4, atol=1e-4)
    assert not torch.allclose(logits[..., len(lead) + 1], old_logits[..., len(lead) + 1])  # owl is not dog


def test_a_head_of_the_same_size_but_another_layout_starts_afresh():
    """3 shapes x 6 fields and 2 shapes x 9 fields are both 18 channels."""
    source = build("ssd", (64, 64), ["a"], "model.options.shapes_per_cell=3", MULTIBOX)
    target = build("ssd", (64, 64), ["a", "b", "c", "d"], "model.options.shapes_per_cell=2", MULTIBOX)
    head = {key: tensor.clone() for key, tensor in target.head.state_dict().items()}
    summary = carry_over(source, target)
    assert set(summary.left) == {f"head.{key}" for key in head} and not summary.kept_classes
    torch.testing.assert_close(target.head.state_dict(), head)
    torch.testing.assert_close(target.neck.state_dict(), source.neck.state_dict())


def test_unrelated_architectures_are_refused():
    with pytest.raises(SsdError, match="no weight"):
        carry_over(build("ssdlite320", (64, 64), ["a"]), build("ssd", (64, 64), ["a"]))


def test_levels_of_another_stride_get_only_the_backbone():
    summary = carry_over(build("ssd", (64, 64), ["a"]), build("ssd", (64, 64), ["a"], "model.options.strides=[16,32]"))
    assert {name.partition(".")[0] for name in summary.left} == {"neck", "head"} and "head.deltas.bias" in summary.left
