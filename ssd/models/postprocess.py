"""Logits and deltas to detections: choose candidates, decode only those, and run class-wise NMS once."""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding
from torchvision.ops import batched_nms

from ssd.boxes import decode
from ssd.models.detector import Detector

Outputs = tuple[Tensor, Tensor, Tensor, Tensor]  # boxes N x D x 4, scores N x D, labels N x D, counts N
Candidates = tuple[Tensor, Tensor, Tensor]  # scores, anchor indices and labels, each N x K


class Postprocess(nn.Module):
    """Detections in input pixels, best first. Rows past an image's count are zero."""

    anchors: Tensor
    limits: Tensor

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.nms = detector.spec.nms
        self.background, self.box_weights = detector.background, detector.box_weights
        self.level_sizes = detector.level_sizes
        self.register_buffer("anchors", detector.anchors.float(), persistent=False)
        self.register_buffer("limits", self.anchors.new_tensor(detector.spec.input_size[::-1] * 2), False)

    def forward(self, logits: Tensor, deltas: Tensor) -> Outputs:
        logits = logits.float()
        scores = logits.softmax(-1)[..., 1:] if self.background else logits.sigmoid()
        if self.nms.candidate_scope == "class":
            return self._detect(_best_per_class(scores, self.nms.candidates), deltas)
        sizes = self.level_sizes if self.nms.candidate_scope == "level" else [len(self.anchors)]
        return self._detect(_best_per_level(scores, sizes, self.nms.candidates), deltas)

    def _detect(self, candidates: Candidates, deltas: Tensor) -> Outputs:
        scores, anchors, labels = candidates
        boxes = decode(_rows(deltas, anchors).float(), embedding(anchors, self.anchors), self.box_weights)
        if self.nms.clip:
            boxes = boxes.clamp(min=0).minimum(self.limits)
        keep = torch.zeros_like(scores, dtype=torch.bool)
        for image, above in enumerate(scores > self.nms.min_score):
            rows = above.nonzero()[:, 0]
            kept = batched_nms(
                boxes[image, rows].double(), scores[image, rows].double(), labels[image, rows], self.nms.iou
            )
            keep[image, rows[kept]] = True
        scores, best = (scores * keep).topk(min(self.nms.max_detections, scores.shape[1]))
        valid = scores > 0
        return (
            _rows(boxes, best).where(valid[..., None], 0),
            scores,
            labels.gather(1, best) * valid,
            valid.sum(1),
        )


def _best_pairs(scores: Tensor, count: int) -> Candidates:
    """The best `count` (anchor, class) pairs of N x A x C. They lie within the best `count` anchors."""
    _, anchors = scores.amax(2).topk(min(count, scores.shape[1]))
    pairs = _rows(scores, anchors).flatten(1)
    best, index = pairs.topk(min(count, pairs.shape[1]))
    return best, anchors.gather(1, index // scores.shape[2]), index % scores.shape[2]


def _best_per_level(scores: Tensor, sizes: list[int], count: int) -> Candidates:
    best, anchors, labels = zip(*(_best_pairs(level, count) for level in scores.split(sizes, 1)), strict=True)
    shifted = [indices + sum(sizes[:level]) for level, indices in enumerate(anchors)]
    return torch.cat(best, 1), torch.cat(shifted, 1), torch.cat(labels, 1)


def _best_per_class(scores: Tensor, count: int) -> Candidates:
    best, anchors = scores.transpose(1, 2).topk(min(count, scores.shape[1]))
    labels = torch.arange(scores.shape[2], device=scores.device)[:, None].expand_as(anchors)
    return best.flatten(1), anchors.flatten(1), labels.flatten(1)


def _rows(table: Tensor, indices: Tensor) -> Tensor:
    """`table[n, indices[n]]` for each image. Runtimes copy whole rows this way, where `gather` goes by element."""
    starts = torch.arange(table.shape[0], device=table.device)[:, None] * table.shape[1]
    return embedding(indices + starts, table.flatten(0, 1))
