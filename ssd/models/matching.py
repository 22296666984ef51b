"""Which default box answers for which object, for a whole batch at once and with no host sync."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ssd.boxes import iou

BACKGROUND, IGNORED = -1, -2
_MAX_PAIRS = 1 << 25  # overlaps held at once, so that a crowded image cannot exhaust memory
_CANDIDATES, _CHOSEN = 24, 8  # default boxes per object, in aligned matching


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


def match_aligned(targets: Targets, anchors: Tensor, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Give each object those of its nearest default boxes whose predictions are already the best.

    `boxes` is N x A x 4 and `scores` N x A x classes. Returns N x A objects (or BACKGROUND) and N x A scores to
    aim for, which follow each box's overlap so that NMS keeps the best-placed one. The metric is the
    task alignment of TOOD (Feng et al., 2021).
    """
    count = min(_CANDIDATES, len(anchors))
    nearest = [overlaps.topk(count, dim=2, sorted=False) for _, overlaps in _overlaps(targets, anchors)]
    prior, candidates = (torch.cat(parts, 1) for parts in zip(*nearest, strict=True))  # N x G x count
    images = torch.arange(len(boxes), device=boxes.device)[:, None, None]
    overlap = torch.maximum(iou(boxes[images, candidates], targets.boxes[:, :, None]), 0.1 * prior)
    alignment = overlap**6 * scores[images, candidates, targets.labels.clamp(min=0)[..., None]].sqrt()
    alignment, order = alignment.topk(min(_CHOSEN, count), dim=2)
    chosen, overlap, prior = (values.gather(2, order) for values in (candidates, overlap, prior))
    aim = alignment / alignment[..., :1].clamp(min=1e-30) * overlap.amax(dim=2, keepdim=True)

    # A default box that several objects chose goes to the one that its prediction overlaps most.
    chosen, claim = chosen.flatten(1), overlap.where(prior > 0, -1).flatten(1)
    strongest = boxes.new_zeros(boxes.shape[:2]).scatter_reduce_(1, chosen, claim, "amax")
    slots = torch.arange(chosen.shape[1], device=boxes.device).where(claim == strongest.gather(1, chosen), -1)
    slot = torch.full_like(strongest, -1, dtype=torch.int64).scatter_reduce_(1, chosen, slots, "amax")
    positive = slot >= 0
    return (slot // aim.shape[2]).where(positive, BACKGROUND), aim.flatten(1).gather(1, slot.clamp(min=0)) * positive


def _overlaps(targets: Targets, anchors: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Runs of objects, each with its N x run x A overlaps. Padding overlaps nothing."""
    images, objects = targets.labels.shape
    run = max(_MAX_PAIRS // (images * len(anchors)), 1)
    for start in range(0, objects, run):
        part = slice(start, min(start + run, objects))
        yield part, iou(targets.boxes[:, part, None], anchors)
