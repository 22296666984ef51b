"""Logits and deltas to detections: choose candidates, decode only those, and run class-wise NMS.

Every shape but the batch is fixed, so the same code runs eagerly and exports to each target.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, pad
from torchvision.ops import nms

from ssd.boxes import centres_and_sizes, decode, iou
from ssd.core.spec import NmsSettings
from ssd.models.detector import Detector
from ssd.models.neighbourhoods import Neighbourhoods
from ssd.preprocess.graph import to_source

Outputs = tuple[Tensor, Tensor, Tensor, Tensor]  # boxes N x D x 4, scores N x D, labels N x D, counts N
Candidates = tuple[Tensor, Tensor, Tensor]  # scores, anchor indices and labels, each N x K
Suppress = Callable[[Tensor, Tensor, Tensor, int, NmsSettings], Tensor]  # as `suppress`

SHORTLIST_PER_DETECTION = 5
_MIN_DEPTH = 6  # below this, one top-k is faster than two
_VOTING_WINDOW = 2  # cells each way around a box's centre, on each level
_MIN_AGREEMENT = 0.5  # the IoU with a box at which a vote for it has no weight
_NEVER = -1e4  # a confidence that is under every threshold, as a score and as a logit
# torchvision's NMS compares all pairs of boxes. Past these counts, more calls are cheaper than one.
_BOXES_PER_CALL = {"cpu": 256, "cuda": 16384}


def suppress(boxes: Tensor, scores: Tensor, labels: Tensor, classes: int, settings: NmsSettings) -> Tensor:
    """Class-wise NMS in each of R rows of K candidates: `scores`, with zero for those that do not survive."""
    if scores.is_mps:  # which has no float64
        return suppress(boxes.cpu(), scores.cpu(), labels.cpu(), classes, settings).to(scores.device)
    rows = max(_BOXES_PER_CALL.get(scores.device.type, 0) // scores.shape[1], 1)
    parts = zip(boxes.split(rows), scores.split(rows), labels.split(rows), strict=True)
    return torch.cat([suppress_at_once(*part, classes, settings) for part in parts])


def suppress_at_once(boxes: Tensor, scores: Tensor, labels: Tensor, classes: int, settings: NmsSettings) -> Tensor:
    """`suppress` in one call. Groups are moved apart, in float64 so that the move costs no precision."""
    groups = labels + classes * torch.arange(scores.shape[0], device=scores.device)[:, None]
    apart = boxes.double() + groups[..., None] * (boxes.max() - boxes.min() + 1).double()
    flat = scores.flatten()
    above = (flat > settings.min_score).nonzero()[:, 0]
    kept = above[nms(apart.flatten(0, 1)[above], flat[above].double(), settings.iou)]
    return torch.zeros_like(flat).index_copy(0, kept, flat[kept]).view_as(scores)


class Postprocess(nn.Module):
    """Detections best first, in source pixels if given `Preprocess`'s mapping. Rows past a count are zero."""

    anchors: Tensor
    limits: Tensor

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.nms = detector.spec.nms
        self.background, self.box_weights = detector.background, detector.box_weights
        self.level_sizes = detector.level_sizes
        under = 0.99 * self.nms.min_score
        self.floor = under if self.background else _score_to_logit(under)
        self.suppress: Suppress = suppress  # an export puts its target's own here
        self.voters = Neighbourhoods(detector, _VOTING_WINDOW) if self.nms.vote else None
        anchors = detector.anchors.float()
        self.register_buffer("anchors", anchors, persistent=False)
        self.register_buffer("limits", anchors.new_tensor(detector.spec.input_size[::-1] * 2), persistent=False)

    def forward(self, logits: Tensor, deltas: Tensor, mapping: Tensor | None = None) -> Outputs:
        logits, deltas = logits.float(), deltas.float()
        # N x A x classes, as scores under softmax. Under sigmoid, as logits until the candidates are chosen.
        confidences = logits.softmax(-1)[..., 1:] if self.background else logits
        if self.nms.candidate_scope == "class" and not self.nms.agnostic:
            boxes, scores, labels = self._detect_by_class(confidences, deltas)
        else:
            sizes = self.level_sizes if self.nms.candidate_scope == "level" else [confidences.shape[1]]
            candidates = _best_per_level(confidences, sizes, self.nms.candidates, self.floor)
            boxes, scores, labels = self._detect(candidates, deltas, confidences.shape[2])
        if self.voters:
            boxes = self._vote(boxes, scores, labels, confidences, deltas)
        if mapping is not None:
            boxes = to_source(boxes, mapping, self.nms.clip)
        valid = scores > 0
        return boxes.where(valid[..., None], 0), scores, labels * valid, valid.sum(1)

    def _detect_by_class(self, confidences: Tensor, deltas: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The references' rule: the best of every class go into NMS, which can be tens of thousands.

        A box's fate depends only on better boxes. So a shortlist of the image's best gives the same result
        if it fills every row or holds all candidates; only otherwise does the whole list run.
        """
        # torch cannot export a call to `min` from inside a branch, so both limits are found here.
        classes, limit = confidences.shape[2], min(self.nms.candidates, confidences.shape[1])
        rows = min(self.nms.max_detections, classes * limit)
        length = SHORTLIST_PER_DETECTION * self.nms.max_detections
        if classes * limit <= 2 * length:
            return self._detect_in_every_class(confidences, deltas, limit, rows)
        shortlist = _best_pairs(confidences, length, self.floor)
        found = self._detect(_limit_per_class(shortlist, limit), deltas, classes)
        settled = (found[1][:, -1] > 0) | (self._scores(shortlist[0][:, -1]) <= self.nms.min_score)
        if not torch.compiler.is_exporting():
            return found if settled.all() else self._detect_in_every_class(confidences, deltas, limit, rows)
        return torch.cond(
            settled.all(),
            lambda: tuple(each.clone() for each in found),
            lambda: self._detect_in_every_class(confidences, deltas, limit, rows),
        )

    def _detect_in_every_class(
        self, confidences: Tensor, deltas: Tensor, limit: int, rows: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The best `rows` detections, from the best `limit` candidates of each class."""
        best, anchors = confidences.transpose(1, 2).topk(limit)
        images, classes = best.shape[:2]
        boxes, scores = self._decode(deltas, anchors.flatten(1)), self._scores(best).flatten(0, 1)
        one_class = torch.zeros_like(anchors).flatten(0, 1)  # each row holds one class of one image
        scores = self.suppress(boxes.view(images * classes, limit, 4), scores, one_class, 1, self.nms)
        scores, order = scores.view(images, classes * limit).topk(rows)
        return _rows(boxes, order), scores, _divmod(order, limit)[0]

    def _detect(self, candidates: Candidates, deltas: Tensor, classes: int) -> tuple[Tensor, Tensor, Tensor]:
        confidences, anchors, labels = candidates
        boxes = self._decode(deltas, anchors)
        groups, count = (torch.zeros_like(labels), 1) if self.nms.agnostic else (labels, classes)
        scores = self.suppress(boxes, self._scores(confidences), groups, count, self.nms)
        scores, order = scores.topk(min(self.nms.max_detections, scores.shape[1]))
        return _rows(boxes, order), scores, labels.gather(1, order)

    def _vote(self, boxes: Tensor, scores: Tensor, labels: Tensor, confidences: Tensor, deltas: Tensor) -> Tensor:
        """Average each box with those predicted around its centre, whose errors partly cancel its own.

        A vote weighs its score for the box's class, times its overlap beyond `_MIN_AGREEMENT`. Unlike a cut-off, that
        ramp lets no rounding error move a box far.
        """
        assert self.voters is not None
        voters = self.voters(centres_and_sizes(boxes)[0])  # N x D x K
        votes = self._decode(deltas, voters.flatten(1)).view(*voters.shape, 4)
        pairs = voters * confidences.shape[2] + labels[..., None]
        support = self._scores(confidences.flatten(1).gather(1, pairs.flatten(1))).view_as(voters)
        agreement = iou(votes, boxes[:, :, None]) - _MIN_AGREEMENT
        weights = support * agreement.where(agreement > 0, 0)  # the IoU of two empty boxes is NaN
        own_weight = scores[..., None] * (1 - _MIN_AGREEMENT)
        total = (weights[..., None] * votes).sum(2) + own_weight * boxes  # autocast would round a matrix product
        return total / (weights.sum(2, keepdim=True) + own_weight)

    def _decode(self, deltas: Tensor, anchors: Tensor) -> Tensor:
        boxes = decode(_rows(deltas, anchors), embedding(anchors, self.anchors), self.box_weights)
        return boxes.clamp(min=0).minimum(self.limits) if self.nms.clip else boxes

    def _scores(self, confidences: Tensor) -> Tensor:
        return confidences if self.background else confidences.sigmoid()


def _score_to_logit(score: float) -> float:
    return math.log(score / (1 - score)) if score else _NEVER


def _best_pairs(confidences: Tensor, count: int, floor: float) -> Candidates:
    """The best `count` (anchor, class) pairs of N x A x C, in order.

    Top-k is slow for each element and a maximum is fast. So the pairs are laid out as a table: the best `count`
    lie in the `count` columns with the greatest maxima, and two small top-k replace a large one.
    Confidences under `floor` are raised to it, since top-k need not sort what is equal.
    """
    anchors, classes = confidences.shape[1:]
    count = min(count, anchors * classes)
    depth = min(math.isqrt(anchors * classes // count), anchors)
    if depth < _MIN_DEPTH:
        best, index = confidences.flatten(1).clamp(min=floor).topk(count)
        return best, *_divmod(index, classes)
    if anchors % depth:
        confidences = pad(confidences, (0, 0, 0, -anchors % depth), value=_NEVER)
    table = confidences.flatten(1).unflatten(1, (depth, -1))
    _, columns = table.amax(1).clamp(min=floor).topk(count, sorted=False)
    chosen = table.gather(2, columns[:, None].expand(-1, depth, -1))
    best, index = chosen.flatten(1).clamp(min=floor).topk(count)
    row, place = _divmod(index, count)
    anchor, label = _divmod(columns.gather(1, place), classes)
    return best, (row * (confidences.shape[1] // depth) + anchor).clamp(max=anchors - 1), label


def _divmod(indices: Tensor, divisor: int) -> tuple[Tensor, Tensor]:
    quotient = indices.div(divisor, rounding_mode="trunc")  # one operation, where `//` exports as seven
    return quotient, indices - quotient * divisor


def _best_per_level(confidences: Tensor, sizes: list[int], count: int, floor: float) -> Candidates:
    best, anchors, labels = zip(
        *(_best_pairs(level, count, floor) for level in confidences.split(sizes, 1)), strict=True
    )
    shifted = [indices + sum(sizes[:level]) for level, indices in enumerate(anchors)]
    return torch.cat(best, 1), torch.cat(shifted, 1), torch.cat(labels, 1)


def _limit_per_class(candidates: Candidates, limit: int) -> Candidates:
    """Ordered candidates, with those past the best `limit` of their class put below any threshold."""
    confidences, anchors, labels = candidates
    length = confidences.shape[1]
    if length <= limit:
        return candidates
    _, order = (labels * length + torch.arange(length, device=labels.device)).topk(length, largest=False)
    confidences, anchors, labels = (each.gather(1, order) for each in candidates)
    # Each class is now one run, best first: a candidate is past the limit if its run began that long before.
    over = labels[:, limit:] == labels[:, :-limit]
    return torch.cat([confidences[:, :limit], confidences[:, limit:].masked_fill(over, _NEVER)], 1), anchors, labels


def _rows(table: Tensor, indices: Tensor) -> Tensor:
    """`table[n, indices[n]]` for each image. Runtimes copy whole rows this way; `gather` goes by element."""
    starts = torch.arange(table.shape[0], device=table.device)[:, None] * table.shape[1]
    return embedding(indices + starts, table.flatten(0, 1))
