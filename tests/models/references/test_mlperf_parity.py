"""Every array that MLPerf's own code gave. Each model is one test, so that its forward pass runs once."""

import numpy as np
import pytest
import torch

from ssd.models.importers import import_detector
from ssd.models.loss import DetectionLoss
from ssd.models.postprocess import Postprocess
from ssd.preprocess.graph import Preprocess
from tests.models.references import cases


@pytest.mark.parametrize("name", ["ssd300", "ssd1200", "retinanet"])
def test_reproduces_every_vector(name):
    unchecked = dict(np.load(cases.VECTORS / f"{name}.npz"))
    expect = unchecked.pop
    detector = import_detector(cases.formula_weights(name), cases.model_settings(f"mlperf_{name}"))
    detector.to(memory_format=torch.channels_last)
    side, first_label = detector.spec.input_size[0], int(detector.background)
    order, sampled = reference_order(detector), expect("sample_index")

    anchors = detector.anchors[order] / side
    assert len(anchors) == expect("anchor_count")
    np.testing.assert_allclose(anchors.double().sum(0), expect("anchor_column_sums"), rtol=1e-6)
    np.testing.assert_allclose(anchors[sampled], expect("anchors"), atol=1e-4, rtol=0)

    trains, losses = name != "ssd1200", []
    for index, image in enumerate(cases.formula_images(side)[: 2 if trains else 1]):
        with torch.set_grad_enabled(trains):
            logits, deltas = detector(Preprocess(detector.spec)(image[None]))
        if index == 0:
            np.testing.assert_allclose(logits.detach()[0, order[sampled]], expect("logits"), atol=1e-4, rtol=0)
            np.testing.assert_allclose(deltas.detach()[0, order[sampled]], expect("deltas"), atol=1e-4, rtol=0)
        boxes, scores, labels = cases.image_detections(Postprocess(detector)(logits.detach(), deltas.detach()), 0)
        theirs = [expect(f"det_{part}_{index}") for part in ("boxes", "scores", "labels")]
        cases.assert_same_detections((boxes / side, scores, labels + first_label), theirs, box_tolerance=1e-4)
        if not trains:
            continue

        truth = torch.from_numpy(expect(f"gt_labels_{index}")).long()
        targets = cases.padded([torch.from_numpy(expect(f"gt_boxes_{index}")).float() * side], [truth - first_label])
        criterion = DetectionLoss(detector, cases.experiment(f"mlperf_{name}").loss)
        matched = criterion.match(logits, deltas, targets)[0][0, order]
        assert (matched >= 0).nonzero()[:, 0].tolist() == expect(f"positive_index_{index}").tolist()
        assert truth[matched[matched >= 0]].tolist() == expect(f"positive_labels_{index}").tolist()
        loss = criterion(logits, deltas, targets)
        (loss.classes + loss.boxes).backward()
        losses.append([part.item() for part in loss])

    if trains:  # the two images were micro-batches, which add up as in the trainer
        classes, boxes, weight = np.sum(losses, axis=0)
        gradients = [each.grad for each in detector.parameters() if each.requires_grad]
        assert (classes + boxes) / weight == pytest.approx(expect("loss"), rel=1e-3)
        assert torch.nn.utils.get_total_norm(gradients).item() / weight == pytest.approx(expect("grad_norm"), rel=1e-3)
    if name == "retinanet":
        assert classes / weight == pytest.approx(expect("loss_class"), rel=1e-3)
        assert boxes / weight == pytest.approx(expect("loss_box"), rel=1e-3)
    assert not unchecked


def reference_order(detector):
    """Our index of each of the reference's anchors. Its SSDs go by shape before row and column."""
    levels = torch.arange(len(detector.anchors)).split(detector.level_sizes)
    if detector.background:
        levels = [level.view(-1, shapes).T.flatten() for level, shapes in zip(levels, (4, 6, 6, 6, 4, 4), strict=True)]
    return torch.cat(levels)
