import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits
from torchvision.ops import generalized_box_iou_loss

from ssd.boxes import centres_and_sizes, decode
from ssd.config.compose import compose
from ssd.models import untrained_detector
from ssd.models.loss import DetectionLoss
from ssd.models.matching import CandidateFinder, Candidates, Targets, match_aligned
from tests.runs import TINY_MODEL


def model_and_loss(*overrides):
    config = compose("train", [*TINY_MODEL, *overrides])
    detector = untrained_detector(config.model, ["a", "b"])
    return detector, DetectionLoss(detector, config.loss)


@pytest.mark.parametrize(("min_negatives", "learns"), [(64, True), (0, False)])
def test_a_background_image_lowers_false_alarms_under_softmax(min_negatives, learns):
    detector, criterion = model_and_loss("model.options.head=multibox", f"loss.min_negatives={min_negatives}")
    logits, deltas = (torch.zeros(1, len(detector.anchors), size, requires_grad=True) for size in (3, 4))
    loss = criterion(logits, deltas, Targets(torch.zeros(1, 1, 4), torch.tensor([[-1]])))
    (loss.classes + loss.boxes).backward()
    assert int((logits.grad[..., 1] > 0).sum()) == (64 if learns else 0)
    assert not deltas.grad.any()


def test_the_everyday_loss_is_torchs_cross_entropy_and_torchvisions_giou():
    detector, criterion = model_and_loss()
    torch.manual_seed(0)
    logits, deltas = (torch.randn(2, len(detector.anchors), size) for size in (2, 4))
    boxes = torch.tensor([[[10.0, 10, 60, 50], [70, 20, 120, 90]], [[0, 0, 0, 0], [0, 0, 0, 0]]])
    targets = Targets(boxes, torch.tensor([[1, 0], [-1, -1]]))
    matched, soft_target = criterion.match(logits, deltas, targets)
    (rows,) = (matched[0] >= 0).nonzero(as_tuple=True)
    objects, wanted = matched[0, rows], torch.zeros_like(logits)
    wanted[0, rows, targets.labels[0, objects]] = soft_target[0, rows]
    errors = generalized_box_iou_loss(
        decode(deltas, detector.anchors, detector.box_weights)[0, rows], boxes[0, objects]
    )

    loss = criterion(logits, deltas, targets)
    assert objects.bincount().tolist() == [10, 10] and not (matched[1] >= 0).any()
    torch.testing.assert_close(loss.classes, binary_cross_entropy_with_logits(logits, wanted, reduction="sum"))
    torch.testing.assert_close(loss.boxes, criterion.settings.box_weight * (errors * soft_target[0, rows]).sum())


def test_aligned_matching_prefers_good_predictions_and_shares_no_default_box():
    anchors = torch.tensor([[x, 0.0, x + 10, 10] for x in range(40)])
    targets = Targets(torch.tensor([[[5.0, 0, 15, 10], [11, 0, 21, 10], [0, 0, 0, 0]]]), torch.tensor([[0, 0, -1]]))
    indices = torch.arange(40).expand(1, 3, 40)
    candidates = Candidates(indices, (indices < 25) & (targets.labels >= 0)[..., None])
    predicted = anchors.clone()[None]
    predicted[0, [19, 30]] = targets.boxes[0, 1]  # far from the object, but right about it; only 19 is eligible
    matched, soft_target = match_aligned(targets, candidates, anchors, predicted, torch.ones(1, 40, 1))
    assert matched[0, [5, 7, 9, 11, 19, 30]].tolist() == [0, 0, 1, 1, 1, -1]
    assert soft_target[0, [5, 11, 19, 30]].tolist() == pytest.approx([1, 1, 1, 0])
    assert 0 < soft_target[0, 7] < soft_target[0, 6] < 1


@pytest.mark.parametrize("shapes", [1, 3])
def test_neighbourhoods_hold_what_a_search_of_all_default_boxes_finds(shapes):
    detector, _ = model_and_loss(f"model.options.shapes_per_cell={shapes}")
    torch.manual_seed(0)
    boxes = (torch.rand(200, 2, 2).sort(dim=1).values * torch.tensor([128, 96])).flatten(1)
    boxes[:2] = torch.tensor([[0, 0, 0.5, 0.5], [127.5, 95.5, 128, 96]])  # specks in the corners
    found = CandidateFinder(detector)(Targets(boxes[None], torch.zeros(1, 200, dtype=torch.int64)))
    strides = torch.tensor([8, 16, 32]).repeat_interleave(torch.tensor(detector.level_sizes))
    for box, indices, eligible in zip(boxes, found.indices[0], found.eligible[0], strict=True):
        centre, size = centres_and_sizes(box)
        distances = (centres_and_sizes(detector.anchors)[0] - centre).abs()
        on_object = (distances <= (size / 2).clamp(min=8)).all(dim=1)
        near = on_object & (distances.amax(dim=1) < 2 * strides)
        assert len(indices.unique()) == len(indices) and eligible.any()
        assert set(near.nonzero()[:, 0].tolist()) <= set(indices[eligible].tolist())
        assert on_object[indices[eligible]].all()
