"""The content of `metrics.json`."""

from typing import Literal

from msgspec import Struct

from ssd.evaluation.coco import COCO_LIMIT

Cause = Literal["duplicate", "class", "location", "background"]
Outcome = Literal["found", "missed", "ignored", "correct", Cause]  # three of a true box, then a detection's


class ClassScore(Struct, frozen=True):
    AP: float | None
    AP50: float | None
    boxes: int
    detections: int


class Tally(Struct, frozen=True):
    """At the threshold: boxes found, false detections, and boxes missed."""

    found: int
    false: int
    missed: int

    @property
    def precision(self) -> float | None:
        return self.found / (self.found + self.false) if self.found + self.false else None

    @property
    def recall(self) -> float | None:
        return self.found / (self.found + self.missed) if self.found + self.missed else None


class OperatingPoint(Struct, frozen=True):
    threshold: float
    precision: float
    recall: float
    F1: float


class Confusion(Struct, frozen=True):
    """One non-zero cell of the confusion matrix."""

    truth: str | None  # None: a false detection that explains no missed box
    predicted: str | None  # None: nothing was detected on the box
    count: int


class Mark(Struct, frozen=True):
    box: tuple[float, float, float, float]  # corners
    name: str
    outcome: Outcome
    score: float | None = None


class Example(Struct, frozen=True):
    index: int  # into the split
    file: str
    tally: Tally
    truth: list[Mark]
    detections: list[Mark]


class Analysis(Struct, frozen=True):
    """All but `AP_interval` is at IoU 0.5, and the counts are of detections at `threshold` or above."""

    threshold: float | None  # the score with the best F1; None if no detection is correct
    F1: float
    AP_interval: tuple[float, float] | None  # 95%, by resampling images
    tally: Tally
    false_by_cause: dict[Cause, int]
    per_class: dict[str, Tally]
    confusion: list[Confusion]
    operating_points: list[OperatingPoint]
    precision_curves: dict[str, list[float]]  # for each class with a box, at recall 0, 0.01, ..., 1
    best_images: list[Example]
    worst_images: list[Example]
    suspect_labels: int = 0  # objects that the model firmly finds, and the labels lack or name otherwise


class Source(Struct, frozen=True):
    """What made the detections. For a detections file only `file` is known."""

    file: str
    runtime: str | None = None
    device: str | None = None
    precision: str | None = None
    trained: bool | None = None
    min_score: float | None = None  # the threshold that is stored with the model


class NextStep(Struct, frozen=True):
    reason: str
    command: str


class Metrics(Struct, frozen=True):
    coco: dict[str, float | None]
    source: Source
    split: str
    images: int
    synthetic: bool  # the images are generated scenes
    engine: str
    max_detections: int
    per_class: dict[str, ClassScore]
    analysis: Analysis | None
    voc_mAP: float | None = None  # with evaluation.voc
    trained_on: int | None = None  # of the images, by the model's own memory
    next_steps: tuple[NextStep, ...] = ()
    problems: dict[str, int] = {}  # by kind, those of the split that bear on the score, such as images left out

    @property
    def caveats(self) -> list[str]:
        """Why these numbers cannot be set beside published ones."""
        unlabelled = self.problems.get("unlabelled_image")
        applies = {
            overlap_caveat(self.trained_on, self.images): bool(self.trained_on),
            "some images are frames next to training images": "shared_video" in self.problems,
            f"{unlabelled} images with no labels are left out": bool(unlabelled),
            "synthetic data": self.synthetic,
            "untrained weights": self.source.trained is False,
            f"up to {self.max_detections} detections scored, not COCO's {COCO_LIMIT}": self.max_detections
            != COCO_LIMIT,
        }
        return [caveat for caveat, holds in applies.items() if holds]


def overlap_caveat(trained_on: int | None, images: int) -> str:
    return f"the model was trained on {trained_on or 0:,} of these {images:,} images, or on copies of them"
