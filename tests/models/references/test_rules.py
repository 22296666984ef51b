"""What the parity vectors leave out: matching in general, the NMS limits, what learns, and the schedules."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from torch.optim import lr_scheduler
from torchvision.models.detection._utils import Matcher, SSDMatcher
from torchvision.ops import box_iou, nms

from ssd.data.loader import Batch
from ssd.errors import SsdError
from ssd.models import matching, untrained_detector
from ssd.models.postprocess import Postprocess
from ssd.training.learner import Learner
from ssd.training.optimizer import base_lr
from ssd.training.schedule import Schedule
from tests.models.references import cases

COCO_IMAGES = 117_266  # that have a box
SMALL_SSD300 = ("model.options.backbone=resnet18",)

# Whole numbers on a small canvas, so that ties and overlaps of exactly 0.5 are common.
box = st.tuples(*[st.integers(0, 8)] * 2, *[st.integers(1, 8)] * 2).map(
    lambda b: [b[0], b[1], b[0] + b[2], b[1] + b[3]]
)


@pytest.mark.parametrize(("ties", "theirs"), [(False, SSDMatcher(0.5)), (True, Matcher(0.5, 0.4, True))])
@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    images=st.lists(st.lists(box, max_size=6), min_size=1, max_size=3),
    anchors=st.lists(box, min_size=1, max_size=25),
    chunked=st.booleans(),
)
def test_batched_matching_equals_torchvisions(ties, theirs, images, anchors, chunked):
    anchors = torch.tensor(anchors).float()
    boxes = [torch.tensor(image).float().view(-1, 4) for image in images]
    targets = cases.padded(boxes, [torch.zeros(len(each), dtype=torch.int64) for each in boxes])
    with pytest.MonkeyPatch.context() as patch:
        if chunked:
            patch.setattr(matching, "_MAX_PAIRS", 1)
        matched = matching.match_by_overlap(targets, anchors, 0.5, 0.4 if ties else 0.5, ties)
    for row, objects in zip(matched, boxes, strict=True):
        assert row.tolist() == (theirs(box_iou(objects, anchors)).tolist() if len(objects) else [-1] * len(anchors))


def test_ssd300_keeps_scores_above_005_and_the_best_200_of_a_class():
    detector = untrained_detector(cases.model_settings("mlperf_ssd300", *SMALL_SSD300), ["crowded", "faint"])
    generator = torch.Generator().manual_seed(0)
    scores = torch.full((len(detector.anchors), 2), 1e-4)
    scores[:300, 0] = torch.linspace(0.3, 0.9, 300)[torch.randperm(300, generator=generator)]
    scores[3000:3400:40, 1] = torch.linspace(0.041, 0.059, 10)
    logits = torch.cat([1 - scores.sum(1, keepdim=True), scores], 1).log()
    found = cases.image_detections(Postprocess(detector)(logits[None], torch.zeros(1, len(scores), 4)), 0)

    def survivors(label, limit):
        best = scores[:, label].argsort(descending=True)[:limit]
        best = best[scores[best, label] > 0.05]
        return best[nms(detector.anchors[best], scores[best, label], 0.5)]

    crowded, faint = survivors(0, 200), survivors(1, 200)
    assert len(faint) == 5 and len(crowded) < len(survivors(0, 300)) and len(crowded) < 195
    labels = torch.tensor([0] * len(crowded) + [1] * len(faint))
    kept = torch.cat([crowded, faint])
    assert detector.anchors[kept].min() < 0  # MLPerf does not clip
    cases.assert_same_detections(found, (detector.anchors[kept], scores[kept, labels], labels), 1e-3, cut_short=False)


@pytest.mark.parametrize(
    ("name", "overrides", "frozen"),
    [
        ("mlperf_ssd300", SMALL_SSD300, ()),
        ("mlperf_retinanet", cases.SMALL_RETINANET, ("body.conv1.", "body.layer1.", ".bn", ".downsample.1.")),
    ],
)
def test_a_step_moves_all_but_the_frozen_tensors(name, overrides, frozen):
    config = cases.experiment(name, *overrides, "device=cpu", "precision=fp32")
    torch.manual_seed(0)
    detector = untrained_detector(config.model, ["a"])
    before = {key: each.clone() for key, each in detector.state_dict().items() if each.is_floating_point()}
    height, width = detector.spec.input_size
    images = torch.randint(0, 256, (1, height, width, 3), dtype=torch.uint8)
    boxes = np.float32([[[10, 20, 40, 50], [5, 5, width - 5, height - 5]]])
    learner = Learner(detector, config, Schedule.for_images(32, replace(config.train, batch_size=32), config.schedule))
    learner.step([Batch(images, boxes, np.zeros((1, 2), np.int64), [0], {}, True)], 0, 1.0)
    learner.publish()
    still = {key for key, each in before.items() if torch.equal(each, detector.state_dict()[key])}
    assert still == {key for key in before if any(part in key for part in frozen)}


def test_vgg_trains_all_but_its_first_stage():
    detector = untrained_detector(cases.model_settings("ssd300_vgg16"), ["a"])
    frozen = {key.rpartition(".")[0] for key, each in detector.named_parameters() if not each.requires_grad}
    assert frozen == {"backbone.features.0", "backbone.features.2"}


def rates(name, images, *overrides):
    config = cases.experiment(name, *overrides)
    schedule = Schedule.for_images(images, config.train, config.schedule)
    return schedule, lambda step: base_lr(config.optimizer, schedule.batch_size) * schedule.lr_factor(step)


@pytest.mark.parametrize("batch", [1024, 256])
def test_ssd300s_schedule_follows_the_global_batch(batch):
    schedule, rate = rates("mlperf_ssd300", COCO_IMAGES, f"train.batch_size={batch}")
    peak, warmup, epoch = 2.5e-3 * batch / 32, int(2.619685 * COCO_IMAGES / batch), schedule.steps_per_epoch
    for step in (0, 1, warmup - 1):
        assert rate(step) == pytest.approx(peak - (warmup - step) * peak / warmup)
    later = [rate(step) / peak for step in (warmup, 40 * epoch - 1, 40 * epoch, 50 * epoch - 1, 50 * epoch)]
    assert later == pytest.approx([1, 1, 0.1, 0.1, 0.01])
    assert [n for n in range(1, 12) if schedule.evaluates_after(n * epoch, 0.0, 0)] == [5, 10]


def test_retinanets_rate_warms_up_over_one_epoch_and_stays():
    schedule, rate = rates("mlperf_retinanet", 1_170_301)
    assert schedule.steps_per_epoch == 4571
    assert [rate(step) for step in (0, 1000, 4571, 100_000)] == pytest.approx(
        [1e-7, 1e-4 * (0.001 + 0.999 * 1000 / 4571), 1e-4, 1e-4]
    )


@pytest.mark.parametrize(
    ("name", "lr", "batch", "epochs", "by_epoch"),
    [
        ("ssd300_vgg16", 0.002, 32, 120, lambda optimizer: lr_scheduler.MultiStepLR(optimizer, [80, 110])),
        ("ssdlite320", 0.15, 192, 660, lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 660)),
    ],
)
def test_torchvisions_schedules_equal_its_schedulers(name, lr, batch, epochs, by_epoch):
    schedule, rate = rates(name, COCO_IMAGES)
    steps = COCO_IMAGES // batch
    assert schedule.total_steps == epochs * steps
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr)
    decay, warmup = by_epoch(optimizer), lr_scheduler.LinearLR(optimizer, 0.001, total_iters=min(1000, steps - 1))
    optimizer.step()
    for step in range(steps):
        assert rate(step) == pytest.approx(optimizer.param_groups[0]["lr"])
        warmup.step()
    for epoch in range(1, epochs):
        decay.step()
        assert [rate(epoch * steps), rate((epoch + 1) * steps - 1)] == pytest.approx(
            [optimizer.param_groups[0]["lr"]] * 2
        )


@pytest.mark.parametrize(("name", "least"), [("mlperf_ssd300", 257), ("mlperf_ssd1200", 385), ("ssd300_vgg16", 268)])
def test_the_smallest_input_builds_and_a_smaller_one_is_refused(name, least):
    detector = untrained_detector(cases.model_settings(name, f"model.input_size=[{least},{least}]"), ["a"])
    assert detector.level_sizes[-1] == 4
    with pytest.raises(SsdError, match=f"at least {least}"):
        untrained_detector(cases.model_settings(name, f"model.input_size=[{least - 1},{least}]"), ["a"])
