"""The contents of `export.json`."""

from typing import Literal

from ssd.config.export import ExportSettings, ExportType
from ssd.core.spec import Record


class Comparison(Record, frozen=True):
    """A saved file beside PyTorch, stage by stage. Each figure is the worst of the batches."""

    batches: list[tuple[int, ...]]  # N, H, W
    grey_levels: float | None  # the largest difference in the network's input; None if not finite
    raw_error: float | None  # of logits and of deltas: RMS difference over RMS value
    detections: int  # on both sides together, without those whose score is a tie
    unmatched: int  # of these, how many have no match on the other side
    # With PyTorch running the network too: the confident detections of both sides, and those that the other lacks.
    confident: int = 0
    lost: int = 0


class Operation(Record, frozen=True):
    type: str
    precision: str
    count: int


class ExportedFile(Record, frozen=True):
    file: str
    target: ExportType
    int8: bool
    size_bytes: int
    AP: float | None
    comparison: Comparison
    problems: list[str]  # a file with any was deleted
    operations: list[Operation]


class Int8Report(Record, frozen=True):
    # held: it keeps its share of the float AP. failed: it does not, and there is no file.
    # unjudged: there is a file, but the data cannot tell. skipped: none was attempted.
    status: Literal["held", "failed", "unjudged", "skipped"]
    message: str
    ratio: float | None = None  # INT8 AP over float AP, on the scored split
    calibration_images: int = 0
    tuning_images: int = 0
    float_layers: tuple[str, ...] = ()  # whose inputs went back to float
    speedup: float | None = None  # the float file's latency over INT8's, on this machine


class ScoredData(Record, frozen=True):
    split: str
    images: int
    synthetic: bool
    trained_on: int | None = None  # of the images


class ExportResult(Record, frozen=True):
    weights: str
    trained: bool
    settings: ExportSettings
    data: ScoredData | None  # None: the files were compared on generated scenes, and not scored
    checkpoint_AP: float | None  # with its own preprocessing
    files: list[ExportedFile]
    int8: Int8Report | None
    passed: bool  # whether every float file equals the checkpoint
    preprocessed_AP: float | None = None  # the checkpoint's with `settings.preprocess`, which the files must then equal
