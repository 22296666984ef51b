"""An export's AP, through the same runtimes and scorer as `evaluate.py`."""

from ssd.config.export import FileOptions
from ssd.evaluation.coco import score
from ssd.preprocess.host import only_stretches
from ssd.runtimes.base import Runtime
from ssd.runtimes.scoring import detect_split
from ssd.spec import ModelSpec
from ssd.structures import Split


def can_score(spec: ModelSpec, options: FileOptions) -> bool:
    """Whether such a file gives detections, and for the same pixels that the checkpoint sees."""
    takes_any_image = options.shape is None or (only_stretches(spec) and options.shape[1:] == spec.input_size)
    return takes_any_image and not options.raw


def average_precision(runtime: Runtime, split: Split) -> float | None:
    return score(split, detect_split(runtime, split)).coco["AP"]
