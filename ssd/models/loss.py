"""The training loss of every model.

Under softmax, classes have the multibox loss with hard negatives. Under sigmoid they have the focal loss, or plain
cross-entropy with aligned matching, whose scores then estimate a box's overlap.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import smooth_l1_loss, softplus
from torchvision.ops import sigmoid_focal_loss

from ssd.boxes import decode, encode, generalized_iou
from ssd.config.model import LossSettings
from ssd.models.detector import Detector, to_scores
from ssd.models.matching import BACKGROUND, IGNORED, CandidateFinder, Targets, match_aligned, match_by_overlap


class Loss(NamedTuple):
    """The batch's loss is (classes + boxes) / max(weight, 1).

    All three add up over micro-batches and ranks, so how a batch is shared out does not change its gradient.
    """

    classes: Tensor
    boxes: Tensor
    weight: Tensor


class DetectionLoss(nn.Module):
    anchors: Tensor

    def __init__(self, detector: Detector, settings: LossSettings) -> None:
        super().__init__()
        self.settings = settings
        self.box_weights, self.background = detector.box_weights, detector.background
        self.register_buffer("anchors", detector.anchors)
        self.find_candidates = CandidateFinder(detector)

    def forward(self, logits: Tensor, deltas: Tensor, targets: Targets) -> Loss:
        matched, soft_target = self.match(logits, deltas, targets)
        objects = matched.clamp(min=0)
        labels = targets.labels.gather(1, objects).clamp(min=0)
        truth = targets.boxes.gather(1, objects[..., None].expand(-1, -1, 4))
        # Negatives get a harmless stand-in: a NaN would survive being multiplied by zero.
        truth = truth.where((matched >= 0)[..., None], self.anchors)
        return self.once_matched(logits, deltas, matched, soft_target, labels, truth)

    def once_matched(
        self, logits: Tensor, deltas: Tensor, matched: Tensor, soft_target: Tensor, labels: Tensor, truth: Tensor
    ) -> Loss:
        """No shape here depends on the number of objects, so it is compiled once."""
        deltas = deltas.float()
        if self.background:
            class_loss = self._multibox(logits.log_softmax(dim=2, dtype=torch.float32), matched, labels, soft_target)
        elif self.settings.matching == "aligned":
            class_loss = _cross_entropy(logits.float(), labels, soft_target)
        else:
            class_loss = _focal(logits.float(), matched, labels, soft_target)
        box_loss = self.settings.box_weight * (self._box_errors(deltas, truth) * soft_target).sum(dim=1)
        positives = soft_target.sum(dim=1)
        if self.settings.normalize == "batch":
            return Loss(class_loss.sum(), box_loss.sum(), positives.sum())
        share = 1 / positives.clamp(min=1)
        return Loss((class_loss * share).sum(), (box_loss * share).sum(), torch.ones_like(share).sum())

    @torch.no_grad()
    def match(self, logits: Tensor, deltas: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        """N x A objects, and the N x A soft targets."""
        rule = self.settings
        if rule.matching == "aligned":
            scores = to_scores(logits.float(), self.background)
            boxes = decode(deltas.float(), self.anchors, self.box_weights)
            return match_aligned(targets, self.find_candidates(targets), self.anchors, boxes, scores)
        matched = match_by_overlap(targets, self.anchors, rule.positive_iou, rule.negative_iou, rule.matching == "ties")
        return matched, (matched >= 0).float()

    def _multibox(self, log_scores: Tensor, matched: Tensor, labels: Tensor, soft_target: Tensor) -> Tensor:
        """Per image: cross-entropy of the positives, and of the negatives that it gets most wrong."""
        positive = matched >= 0
        as_background = -log_scores[..., 0]
        as_object = -log_scores.gather(2, labels[..., None] + 1).squeeze(2)
        positives = (torch.lerp(as_background, as_object, soft_target) * positive).sum(dim=1)

        quota = positive.sum(dim=1, keepdim=True) * self.settings.negatives_per_positive
        hardest = (as_background * (matched == BACKGROUND)).sort(dim=1, descending=True).values
        ranks = torch.arange(hardest.shape[1], device=hardest.device)
        return positives + (hardest * (ranks < quota.clamp(min=self.settings.min_negatives))).sum(dim=1)

    def _box_errors(self, deltas: Tensor, truth: Tensor) -> Tensor:
        if self.settings.box == "giou":
            return 1 - generalized_iou(decode(deltas, self.anchors, self.box_weights), truth)
        beta = 1.0 if self.settings.box == "smooth_l1" else 0.0
        wanted = encode(truth, self.anchors, self.box_weights)
        return smooth_l1_loss(deltas, wanted, reduction="none", beta=beta).sum(dim=2)


def _cross_entropy(logits: Tensor, labels: Tensor, soft_target: Tensor) -> Tensor:
    """Per image: binary cross-entropy, as softplus(x) - target * x, which needs no N x A x classes table."""
    own = logits.gather(2, labels[..., None]).squeeze(2)
    return softplus(logits).sum(dim=(1, 2)) - (soft_target * own).sum(dim=1)


def _focal(logits: Tensor, matched: Tensor, labels: Tensor, soft_target: Tensor) -> Tensor:
    wanted = torch.zeros_like(logits).scatter_(2, labels[..., None], soft_target[..., None])
    return (sigmoid_focal_loss(logits, wanted).sum(dim=2) * (matched != IGNORED)).sum(dim=1)
