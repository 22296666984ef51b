import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from torchvision.models.detection._utils import BoxCoder
from torchvision.ops import box_iou, clip_boxes_to_image, nms

from ssd.core.spec import NmsSettings
from ssd.models.postprocess import Postprocess, suppress_at_once
from tests.export.toys import NMS, toy_detector


def by_the_book(detector, logits, deltas):
    """One image by the references' rules, with every box decoded and a loop over the classes."""
    rules = detector.spec.nms
    scores = logits.softmax(-1)[:, 1:] if detector.background else logits.sigmoid()
    boxes = BoxCoder((10, 10, 5, 5)).decode_single(deltas, detector.anchors)
    if rules.clip:
        boxes = clip_boxes_to_image(boxes, detector.spec.input_size)
    anchors, labels = (scores > rules.min_score).nonzero().T
    scores = scores[anchors, labels]
    levels = (anchors >= detector.level_sizes[0]).long()
    scopes = {"image": 0 * labels, "class": labels, "level": levels}[rules.candidate_scope]
    chosen = torch.zeros_like(scores, dtype=torch.bool)
    for scope in scopes.unique():
        members = (scopes == scope).nonzero()[:, 0]
        chosen[members[scores[members].argsort(descending=True)[: rules.candidates]]] = True
    kept = []
    for label in labels.unique():
        members = (chosen & (labels == label)).nonzero()[:, 0]
        kept += members[nms(boxes[anchors[members]], scores[members], rules.iou)].tolist()
    kept = sorted(kept, key=lambda index: -scores[index])[: rules.max_detections]
    return boxes[anchors[kept]], scores[kept], labels[kept]


def assert_by_the_book(detector, logits, deltas):
    boxes, scores, labels, counts = Postprocess(detector)(logits, deltas)
    for row, count in enumerate(counts):
        found = boxes[row, :count], scores[row, :count], labels[row, :count]
        torch.testing.assert_close(found, by_the_book(detector, logits[row], deltas[row]))
        assert not (boxes[row, count:].any() or scores[row, count:].any() or labels[row, count:].any())
    return counts


def random_outputs(detector, images=3, seed=0):
    generator = torch.Generator().manual_seed(seed)
    shape = images, len(detector.anchors)
    columns = len(detector.spec.classes) + detector.background
    return 1.5 * torch.randn(*shape, columns, generator=generator), 2 * torch.randn(*shape, 4, generator=generator)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    rules=st.builds(
        NmsSettings,
        min_score=st.sampled_from([0.0, 0.001, 0.2, 0.9, 1.0]),
        candidates=st.sampled_from([1, 7, 40, 1000]),
        candidate_scope=st.sampled_from(["image", "class", "level"]),
        iou=st.sampled_from([0.05, 0.5]),
        max_detections=st.sampled_from([3, 20, 300]),
        clip=st.booleans(),
        vote=st.just(False),
    ),
    classes=st.sampled_from([1, 3, 20]),
    background=st.booleans(),
    seed=st.integers(0, 99),
)
def test_detections_follow_the_references_rules(rules, classes, background, seed):
    detector = toy_detector(classes, rules, background=background)
    assert_by_the_book(detector, *random_outputs(detector, seed=seed))


@pytest.mark.parametrize("crowding", [1.0, 6.0])
def test_a_class_that_fills_the_shortlist_does_not_push_out_the_others(crowding):
    detector = toy_detector(30, NmsSettings(0.0001, 8, "class", 0.5, 20, True), background=False)
    logits, deltas = random_outputs(detector)
    logits[1, :, 4] += crowding
    assert assert_by_the_book(detector, logits - 6, deltas).tolist() == [20, 20, 20]


def test_a_blank_image_between_busy_ones_has_no_detections():
    detector = toy_detector()
    logits, deltas = random_outputs(detector)
    logits[1, :, 0] += 50
    assert assert_by_the_book(detector, logits, deltas).tolist() == [20, 0, 20]


def test_many_images_and_classes_in_one_call_cost_no_precision():
    """These overlap by just under the threshold. Offsets in float32 would round them together."""
    boxes = torch.tensor([[3000, 2000, 3010, 2010], [3003.35, 2000, 3013.35, 2010]]).expand(256, 2, 4)
    scores = torch.tensor([0.9, 0.8]).expand(256, 2)
    assert torch.equal(suppress_at_once(boxes, scores, torch.full((256, 2), 79), 80, NMS), scores)


def voted_by_the_book(detector, logits, deltas, box, score, label):
    """One box, from the default boxes of the two nearest rows and columns of each level."""
    scores = logits.softmax(-1)[:, 1:] if detector.background else logits.sigmoid()
    votes = clip_boxes_to_image(BoxCoder((10, 10, 5, 5)).decode_single(deltas, detector.anchors), (32, 48))
    near = []
    for level in detector.anchors.split(detector.level_sizes):
        distances = (level[:, :2] + level[:, 2:] - box[:2] - box[2:]).abs()
        limits = torch.stack([distances[:, axis].unique()[1] for axis in (0, 1)])
        near.append((distances <= limits).all(dim=1))
    weights = scores[:, label] * (box_iou(votes, box[None])[:, 0].nan_to_num() - 0.5).relu() * torch.cat(near)
    return (weights @ votes + score / 2 * box) / (weights.sum() + score / 2)


@pytest.mark.parametrize("scope", ["image", "class"])
@pytest.mark.parametrize("background", [False, True])
def test_voting_moves_only_the_boxes_to_the_mean_of_their_neighbours(scope, background):
    rules = replace(NMS, candidate_scope=scope)
    plain = toy_detector(nms=rules, background=background)
    logits, deltas = random_outputs(plain, images=2)
    logits[1, :, background:] -= 5  # so that some of its rows are empty
    voting = toy_detector(nms=replace(rules, vote=True), background=background)
    before, *rest = Postprocess(plain)(logits, deltas)
    after, scores, labels, counts = Postprocess(voting)(logits, deltas)
    torch.testing.assert_close([scores, labels, counts], rest)
    assert (after - before).abs().max() > 0.1
    for image, count in enumerate(counts):
        kept = zip(before[image, :count], scores[image], labels[image], strict=False)
        expected = [voted_by_the_book(plain, logits[image], deltas[image], *each) for each in kept]
        torch.testing.assert_close(after[image, :count], torch.stack(expected))
        assert not after[image, count:].any()


def test_voting_leaves_boxes_finite_that_clipping_has_emptied():
    detector = toy_detector(nms=replace(NMS, vote=True))
    logits, deltas = random_outputs(detector)
    deltas[..., 0] += 1000
    boxes, _, _, counts = Postprocess(detector)(logits, deltas)
    assert counts.all() and boxes.isfinite().all()
