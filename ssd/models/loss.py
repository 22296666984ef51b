"""The training loss of every model: multibox with hard negatives under softmax, focal under sigmoid."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import smooth_l1_loss
from torchvision.ops import sigmoid_focal_loss

from ssd.boxes import decode, encode, generalized_iou
from ssd.config.model import LossSettings
from ssd.models.detector import Detector
from ssd.models.matching import BACKGROUND, IGNORED, Targets, match_aligned, match_by_overlap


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

    def forward(self, logits: Tensor, deltas: Tensor, targets: Targets) -> Loss:
        deltas = deltas.float()
        logits = logits.log_softmax(dim=2, dtype=torch.float32) if self.background else logits.float()
        matched, aim = self.match(logits, deltas, targets)
        positive, objects = matched >= 0, matched.clamp(min=0)
        labels = targets.labels.gather(1, objects).clamp(min=0)
        truth = targets.boxes.gather(1, objects[..., None].expand(-1, -1, 4))
        # Negatives get a harmless stand-in: a NaN would survive being multiplied by zero.
        truth = truth.where(positive[..., None], self.anchors)

        class_loss = (self._multibox if self.background else _focal)(logits, matched, labels, aim)
        box_loss = self.settings.box_weight * (self._box_errors(deltas, truth) * aim).sum(dim=1)
        positives = aim.sum(dim=1)
        if self.settings.normalize == "batch":
            return Loss(class_loss.sum(), box_loss.sum(), positives.sum())
        share = 1 / positives.clamp(min=1)
        return Loss((class_loss * share).sum(), (box_loss * share).sum(), torch.ones_like(share).sum())

    @torch.no_grad()
    def match(self, logits: Tensor, deltas: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        """N x A objects, and the N x A scores to aim for. Under softmax, `logits` are log probabilities."""
        rule = self.settings
        if rule.matching == "aligned":
            scores = logits[..., 1:].exp() if self.background else logits.sigmoid()
            return match_aligned(targets, self.anchors, decode(deltas, self.anchors, self.box_weights), scores)
        matched = match_by_overlap(targets, self.anchors, rule.positive_iou, rule.negative_iou, rule.matching == "ties")
        return matched, (matched >= 0).float()

    def _multibox(self, log_scores: Tensor, matched: Tensor, labels: Tensor, aim: Tensor) -> Tensor:
        """Per image: cross-entropy of the positives, and of the negatives that it gets most wrong."""
        positive = matched >= 0
        as_background = -log_scores[..., 0]
        as_object = -log_scores.gather(2, labels[..., None] + 1).squeeze(2)
        positives = (torch.lerp(as_background, as_object, aim) * positive).sum(dim=1)

        quota = positive.sum(dim=1, keepdim=True) * self.settings.negatives_per_positive
        hardest = (as_background * (matched == BACKGROUND)).sort(dim=1, descending=True).values
        ranks = torch.arange(hardest.shape[1], device=hardest.device)
        return positives + (hardest * (ranks < quota.clamp(min=self.settings.min_negatives))).sum(dim=1)

    def _box_errors(self, deltas: Tensor, truth: Tensor) -> Tensor:
        if self.settings.box == "giou":
            return 1 - generalized_iou(decode(deltas, self.anchors, self.box_weights), truth)
        beta = 1.0 if self.settings.box == "smooth_l1" else 0.0
        return smooth_l1_loss(deltas, encode(truth, self.anchors, self.box_weights), reduction="none", beta=beta).sum(
            dim=2
        )


def _focal(logits: Tensor, matched: Tensor, labels: Tensor, aim: Tensor) -> Tensor:
    wanted = torch.zeros_like(logits).scatter_(2, labels[..., None], aim[..., None])
    return (sigmoid_focal_loss(logits, wanted).sum(dim=2) * (matched != IGNORED)).sum(dim=1)
