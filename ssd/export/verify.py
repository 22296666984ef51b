"""Comparing a saved file with PyTorch.

Each stage of the file is held to PyTorch's result on the file's own previous stage. So one grey level in the
resize, or INT8's noise, does not loosen the later checks, and a model that detects nothing is still tested.
INT8 may move logits far where nothing is detected, so its network is judged by what it finds.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from ssd.boxes import iou
from ssd.config.export import FileOptions
from ssd.core.detections import Image
from ssd.core.spec import ModelSpec
from ssd.core.steps import Grayscale, Resize
from ssd.export.convert import backend
from ssd.export.program import as_input
from ssd.export.results import Comparison
from ssd.models.detector import to_scores
from ssd.models.inference import InferenceModel
from ssd.models.postprocess import Outputs
from ssd.runtimes.base import Runtime

MAX_RAW_ERROR = {"fp32": 1e-4, "fp16": 2e-2, "int8": 0.5}  # by the type of the weights
MAX_LOST = 0.25  # of confident detections, by INT8
MAX_UNMATCHED = 0.02  # rounding can tip a box over a threshold
BOX_TOLERANCE = 0.05  # pixels
SCORE_TOLERANCE = 1e-4
_TIE = 2e-6  # runtimes order scores this close, relatively, as they please
_MAX_SIDE = 2048
_CONFIDENT, _FAINT, _SAME_IOU = 0.3, 0.1, 0.5
_MIN_CONFIDENT = 4  # with fewer, INT8 is held to its raw outputs instead


@torch.inference_mode()
def compare(
    path: Path, runtime: Runtime, reference: InferenceModel, images: Sequence[Image], options: FileOptions
) -> Comparison:
    stages = backend(path).open_stages(path)
    grey_level = _grey_level(reference)
    errors: list[Tensor] = []
    kept: list[bool] = []
    shapes, greys, detections, unmatched = [], [], 0, 0
    for batch in _batches(images, reference.spec, options):
        outputs = [torch.tensor(output) for output in runtime.infer(as_input(batch, options)).values()]
        pixels, logits, deltas = (torch.tensor(stage) for stage in stages(as_input(batch, options)))
        expected_pixels, mapping = reference.preprocess.with_mapping(torch.from_numpy(batch))
        shapes.append(batch.shape[:3])
        greys.append((pixels - expected_pixels).abs().max() / grey_level)
        raw, expected_raw = outputs if options.raw else (logits, deltas), reference.detector(pixels)
        errors += map(_relative_error, raw, expected_raw)
        by_file, by_torch = reference.postprocess(*raw), reference.postprocess(*expected_raw)
        kept += _found_again(by_file, by_torch) + _found_again(by_torch, by_file)
        if not options.raw:
            expected = reference.postprocess(logits, deltas, mapping)
            for row, image_logits in enumerate(logits):
                ours, theirs = ([part[row, : side[3][row]] for part in side[:3]] for side in (outputs, expected))
                scores = to_scores(image_logits, reference.postprocess.background)
                for matched in (_counterparts(ours, theirs, scores), _counterparts(theirs, ours, scores)):
                    detections, unmatched = detections + len(matched), unmatched + int((~matched).sum())
    return Comparison(shapes, _worst(greys), _worst(errors), detections, unmatched, len(kept), kept.count(False))


def mismatches(comparison: Comparison, spec: ModelSpec, weights: str) -> list[str]:
    """What `comparison` shows to be wrong."""
    if comparison.grey_levels is None or comparison.raw_error is None:
        return ["it computes values that are not finite"]
    problems = []
    if comparison.grey_levels > allowed_grey_levels(spec) + 0.01:
        problems.append(f"its preprocessing is {comparison.grey_levels:.1f} grey levels off")
    if weights == "int8" and comparison.confident >= _MIN_CONFIDENT:
        if comparison.lost > MAX_LOST * comparison.confident:
            problems.append(
                f"it differs from PyTorch on {comparison.lost} of {comparison.confident} confident detections"
            )
    elif comparison.raw_error > MAX_RAW_ERROR[weights]:
        problems.append(f"its raw outputs are off by {comparison.raw_error:.2g} of their size")
    if comparison.unmatched > MAX_UNMATCHED * comparison.detections:
        problems.append(f"{comparison.unmatched} of {comparison.detections} detections do not match")
    return problems


def allowed_grey_levels(spec: ModelSpec) -> int:
    """One for each step that rounds. A bicubic resize rounds twice, and can double the error before it."""
    levels = 0
    for step in spec.preprocess:
        interpolation = step.interpolation if isinstance(step, Resize) else None
        if interpolation == "bicubic":
            levels = 2 * levels + 2
        elif interpolation == "bilinear" or isinstance(step, Grayscale):
            levels += 1
    return levels


def _worst(errors: list[Tensor]) -> float | None:
    worst = torch.stack(errors).max()
    return float(worst) if worst.isfinite() else None


def _grey_level(reference: InferenceModel) -> Tensor:
    black = torch.zeros(1, *reference.spec.input_size, 3, dtype=torch.uint8)
    return (reference.preprocess(black + 255) - reference.preprocess(black)).abs().max() / 255


def _batches(images: Sequence[Image], spec: ModelSpec, options: FileOptions) -> Iterator[np.ndarray]:
    """One image as it is, three of an odd size, and two of the network's size. Every third is blank."""
    height, width = (min(side, _MAX_SIDE) for side in images[0].shape[:2])
    shapes = [(1, height, width), (3, height * 3 // 4 | 1, width * 5 // 4 | 1), (2, *spec.input_size)]
    used = 0
    for count, *size in [options.shape] if options.shape else shapes:
        batch = np.stack([cv2.resize(images[(used + row) % len(images)], size[::-1]) for row in range(count)])
        batch[1:-1:3] = 0
        used += count
        yield batch


def _relative_error(actual: Tensor, expected: Tensor) -> Tensor:
    return (actual - expected).double().norm() / expected.double().norm().clamp(min=1e-30)


def _found_again(found: Outputs, others: Outputs) -> list[bool]:
    """For each confident detection of a batch, whether `others` has that object, however faintly."""
    (boxes, scores, labels, _), (other_boxes, other_scores, other_labels, _) = found, others
    alike = (
        (iou(boxes[:, :, None], other_boxes[:, None]) >= _SAME_IOU)
        & (labels[:, :, None] == other_labels[:, None])
        & (other_scores[:, None] >= _FAINT)
    )
    return alike.any(dim=2)[scores >= _CONFIDENT].tolist()


def _counterparts(found: Sequence[Tensor], others: Sequence[Tensor], all_scores: Tensor) -> Tensor:
    """For each detection whose score is not tied with another of `all_scores`, whether `others` has it too."""
    (boxes, scores, labels), (other_boxes, other_scores, other_labels) = found, others
    alike = (
        ((boxes[:, None] - other_boxes).abs().amax(2) <= BOX_TOLERANCE + 1e-5 * boxes.abs().amax(1, keepdim=True))
        & ((scores[:, None] - other_scores).abs() <= SCORE_TOLERANCE)
        & (labels[:, None] == other_labels)
    )
    rivals = all_scores[all_scores >= scores.min() * (1 - _TIE)].sort().values if len(scores) else scores
    close = torch.searchsorted(rivals, scores * (1 + _TIE), right=True) - torch.searchsorted(
        rivals, scores * (1 - _TIE)
    )
    return alike.any(1)[close <= 1]
