"""The results that the reference models are held to."""

from dataclasses import dataclass

from ssd.reproduce.datasets import COCO, OPEN_IMAGES, VOC07, OfficialSet


@dataclass(frozen=True)
class Figure:
    AP: float  # COCO's, or on VOC its 11-point mAP, as a fraction
    tolerance: float  # a measurement passes at AP - tolerance or above
    source: str


@dataclass(frozen=True)
class Benchmark:
    """A model's place in MLPerf Training."""

    name: str  # `submission_benchmark` in the log
    ruleset: str  # the last that has it
    tunable: tuple[str, ...]  # settings that the closed division leaves free
    runs: int = 5


@dataclass(frozen=True)
class Reference:
    data: OfficialSet
    weights: Figure  # of the published weights
    training: Figure | None  # of a run of the experiment with the same name
    benchmark: Benchmark | None = None


_HYPERPARAMETERS = (
    "train.batch_size",
    "train.epochs",
    "train.max_steps",
    "optimizer.lr",
    "schedule.warmup",
    "schedule.warmup_unit",
)
SSD = Benchmark("ssd", "1.1.0", (*_HYPERPARAMETERS, "optimizer.weight_decay"))
RETINANET = Benchmark("retinanet", "5.1.0", (*_HYPERPARAMETERS, "schedule.warmup_start"))

_TRAINING = "https://github.com/mlcommons/training/tree/master/retired_benchmarks"
_INFERENCE = "https://github.com/mlcommons/inference/tree/{}/vision/classification_and_detection"
_TORCHVISION = "https://github.com/pytorch/vision/tree/main/references/detection"
_SSD_PAPER = Figure(0.68, 0.0, "https://arxiv.org/abs/1512.02325")  # SSD300, trained on 2007 trainval alone
_SSD_TARGET = Figure(0.23, 0.0, f"{_TRAINING}/ssd-v1")

# By experiment, which but for voc07 is named after its architecture.
# MLPerf's tolerances are its own: none on a training target, and 1% in inference. torchvision
# gives none, so those are this project's: 0.1 points for the same weights, and 0.5 for another seed.
REFERENCES = {
    "mlperf_ssd300": Reference(COCO, _SSD_TARGET, _SSD_TARGET, SSD),
    "mlperf_ssd1200": Reference(COCO, Figure(0.20, 0.002, _INFERENCE.format("v2.0")), None),
    "mlperf_retinanet": Reference(
        OPEN_IMAGES,
        Figure(0.3755, 0.003755, _INFERENCE.format("v5.1")),
        Figure(0.34, 0.0, f"{_TRAINING}/retinanet"),
        RETINANET,
    ),
    "ssd300_vgg16": Reference(COCO, Figure(0.251, 0.001, _TORCHVISION), Figure(0.251, 0.005, _TORCHVISION)),
    "ssdlite320": Reference(COCO, Figure(0.213, 0.001, _TORCHVISION), Figure(0.213, 0.005, _TORCHVISION)),
    "voc07": Reference(VOC07, _SSD_PAPER, _SSD_PAPER),
}


def reference_name(experiment: str, architecture: str) -> str:
    """The key in `REFERENCES` that a run is held to, if there is one."""
    return experiment if experiment in REFERENCES and architecture not in REFERENCES else architecture


def benchmark_of(architecture: str) -> Benchmark | None:
    return REFERENCES[architecture].benchmark if architecture in REFERENCES else None
