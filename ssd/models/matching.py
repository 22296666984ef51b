"""Which default box answers for which object, for a whole batch at once and with no host sync."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ssd.boxes import centres_and_sizes, iou
from ssd.models.detector import Detector
from ssd.models.neighbourhoods import Neighbourhoods

BACKGROUND, IGNORED = -1, -2
_MAX_PAIRS = 1 << 25  # overlaps held at once, so that a crowded image cannot exhaust memory
_WINDOW = 5  # cells each way around an object, on each level, in aligned matching
_CHOSEN = 10  # default boxes per object, in aligned matching


class Targets(NamedTuple):
    """A batch's objects, padded to G per image."""

    boxes: Tensor  # N x G x 4, corners in input pixels; zeros in padding
    labels: Tensor  # N x G, 0-based; -1 in padding


def match_by_overlap(targets: Targets, anchors: Tensor, positive: float, negative: float, ties: bool) -> Tensor:
    """N x A: each default box's object, or BACKGROUND, or IGNORED between the two thresholds.

    No object goes unmatched. SSD forces its best default box onto it. With `ties`, RetinaNet's rule, all the
    default boxes that tie for best become positive, each for the object that it overlaps most.
    """
    shape = (len(targets.boxes), len(anchors))
    best_overlap = anchors.new_zeros(shape)
    best_object = targets.labels.new_zeros(shape)
    forced = targets.labels.new_full(shape, BACKGROUND)
    for objects, overlaps in _overlaps(targets, anchors):
        overlap, index = overlaps.max(dim=1)
        best_object = torch.where(overlap > best_overlap, index + objects.start, best_object)
        best_overlap = torch.maximum(overlap, best_overlap)
        real = targets.labels[:, objects] >= 0
        peak, peak_anchor = overlaps.max(dim=2)
        if ties:
            forced.masked_fill_(((overlaps == peak[..., None]) & real[..., None]).any(dim=1), 0)
        else:  # where two objects want one default box, the later has it
            numbers = torch.arange(objects.start, objects.stop, device=anchors.device)
            forced.scatter_reduce_(1, peak_anchor, numbers.where(real, BACKGROUND), "amax")
    matched = best_object.masked_fill(best_overlap < positive, IGNORED)
    matched.masked_fill_(best_overlap < negative, BACKGROUND)
    return torch.where(forced >= 0, best_object if ties else forced, matched)


class Candidates(NamedTuple):
    """The K default boxes that may answer for each object."""

    indices: Tensor  # N x G x K
    eligible: Tensor  # N x G x K; false in padding


class CandidateFinder(nn.Module):
    anchors: Tensor

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.around = Neighbourhoods(detector, _WINDOW)
        self.register_buffer("anchors", detector.anchors)

    def forward(self, targets: Targets) -> Candidates:
        """A candidate is eligible if it is centred on its object, which counts as at least two fine cells wide."""
        centres, sizes = centres_and_sizes(targets.boxes)
        indices = self.around(centres)
        distances = (centres_and_sizes(self.anchors)[0][indices] - centres[:, :, None]).abs()
        inside = (distances <= torch.maximum(sizes[:, :, None] / 2, 1 / self.around.scales[0])).all(dim=3)
        return Candidates(indices, inside & (targets.labels >= 0)[..., None])


def match_aligned(
    targets: Targets, candidates: Candidates, anchors: Tensor, boxes: Tensor, scores: Tensor
) -> tuple[Tensor, Tensor]:
    """Give each object those of its candidates whose predictions are already the best.

    `boxes` is N x A x 4 and `scores` N x A x classes. Returns N x A objects (or BACKGROUND) and N x A soft
    targets, which follow each box's overlap so that NMS keeps the best-placed one. The metric is the
    task alignment of TOOD (Feng et al., 2021).
    """
    indices, truth = candidates.indices, targets.boxes[:, :, None]
    images = torch.arange(len(boxes), device=boxes.device)[:, None, None]
    # The default box's own overlap keeps an object in play while every prediction misses it.
    overlap = torch.maximum(iou(boxes[images, indices], truth), 0.1 * iou(anchors[indices], truth))
    overlap = overlap.where(candidates.eligible, 0)
    alignment = overlap**6 * scores[images, indices, targets.labels.clamp(min=0)[..., None]].sqrt()
    alignment, order = alignment.topk(min(_CHOSEN, indices.shape[2]), dim=2)
    chosen, overlap = indices.gather(2, order), overlap.gather(2, order)
    soft_target = alignment / alignment[..., :1].clamp(min=1e-30) * overlap.amax(dim=2, keepdim=True)

    # A default box that several objects chose goes to the one that its prediction overlaps most.
    chosen, claim = chosen.flatten(1), overlap.where(overlap > 0, -1).flatten(1)
    strongest = boxes.new_zeros(boxes.shape[:2]).scatter_reduce_(1, chosen, claim, "amax")
    slots = torch.arange(chosen.shape[1], device=boxes.device).where(claim == strongest.gather(1, chosen), -1)
    slot = torch.full_like(strongest, -1, dtype=torch.int64).scatter_reduce_(1, chosen, slots, "amax")
    positive = slot >= 0
    objects = slot // soft_target.shape[2]
    scores_wanted = soft_target.flatten(1).gather(1, slot.clamp(min=0))
    return objects.where(positive, BACKGROUND), scores_wanted * positive


def _overlaps(targets: Targets, anchors: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Runs of objects, each with its N x run x A overlaps. Padding overlaps nothing."""
    images, objects = targets.labels.shape
    run = max(_MAX_PAIRS // (images * len(anchors)), 1)
    for start in range(0, objects, run):
        part = slice(start, min(start + run, objects))
        yield part, iou(targets.boxes[:, part, None], anchors)
