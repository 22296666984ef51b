"""An export's AP, through the same scorer as `evaluate.py`."""

from collections.abc import Sequence

from ssd.config.export import FileOptions
from ssd.core.detections import Detections
from ssd.core.spec import ModelSpec
from ssd.core.structures import Split
from ssd.evaluation.coco import score
from ssd.preprocess.host import only_stretches


def is_scorable(spec: ModelSpec, options: FileOptions) -> bool:
    """Whether such a file gives detections, and for the same pixels that the checkpoint sees."""
    takes_any_image = options.shape is None or (only_stretches(spec) and options.shape[1:] == spec.input_size)
    return takes_any_image and not options.raw


def average_precision(split: Split, detections: Sequence[Detections]) -> float:
    """0 where the split has no boxes."""
    return score(split, detections).coco["AP"] or 0.0
