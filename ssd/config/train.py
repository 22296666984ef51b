from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from ssd.config.benchmark import BenchmarkSettings
from ssd.config.data import DataSettings
from ssd.config.evaluation import EvaluationSettings
from ssd.config.export import ExportSettings
from ssd.config.model import LossSettings, ModelSettings
from ssd.core.code import Code
from ssd.core.spec import Count, Fraction, Record

Positive = Annotated[float, Meta(gt=0)]
NonNegative = Annotated[float, Meta(ge=0)]
Natural = Annotated[int, Meta(ge=0)]
Stage = Literal["train", "evaluate", "export", "benchmark", "report"]

# These change how fast a run goes and what it logs, and not what it learns.
SPEED_SETTINGS = (
    *("train.workers", "train.micro_batch_size", "train.checkpoint_minutes", "train.compile", "train.cuda_graphs"),
    *("train.tensorboard", "train.mlflow", "callbacks"),
)


class LoopSettings(Record, frozen=True):
    epochs: Count | None
    min_epochs: Count
    images_per_class: Count
    max_steps: Count | None
    max_minutes: Positive | None
    target_ap: Fraction | None
    patience: Count | None
    eval_every: Count | None
    batch_size: Count | None
    micro_batch_size: Count | None
    drop_last: bool
    background_images: bool
    crowd_boxes: bool
    ema: bool
    norm: Literal["auto", "local", "sync", "frozen"]
    workers: Natural | None
    cache_mb: Natural
    checkpoint_minutes: Positive
    compile: bool | None
    cuda_graphs: bool
    tensorboard: bool
    mlflow: bool


class OptimizerSettings(Record, frozen=True):
    name: Literal["adamw", "adam", "sgd"]
    lr: Positive
    lr_batch: Count
    lr_scaling: Literal["none", "sqrt", "linear"]
    backbone_lr_factor: NonNegative | None
    momentum: Fraction
    weight_decay: NonNegative
    decay_norms_and_biases: bool
    clip_norm: Positive | None


class ScheduleSettings(Record, frozen=True):
    warmup: NonNegative
    warmup_unit: Literal["run", "epochs", "steps"]
    warmup_start: Fraction
    decay: Literal["linear", "cosine", "steps", "none"]
    milestones: tuple[Count, ...]


class TeacherSettings(Record, frozen=True):
    name: str | None
    weight: NonNegative


class Recipe(Record, frozen=True):
    """All that decides how a model is trained."""

    seed: Annotated[int, Meta(ge=0, lt=2**32)]
    device: str
    precision: Literal["auto", "fp32", "bf16", "fp16"]
    train: LoopSettings
    optimizer: OptimizerSettings
    schedule: ScheduleSettings
    loss: LossSettings
    teacher: TeacherSettings
    augment: tuple[Any, ...]  # each is a dict with a `name`, or `Code`


class TrainConfig(Recipe, frozen=True):
    """Train a detector, score it, export it, benchmark it and write a report.

    python train.py +experiment=ssd                    # on generated scenes
    python train.py +experiment=ssd data.root=DIR      # on your data: COCO, VOC or YOLO
    python train.py +experiment=ssd_fast data.root=DIR # or ssd_large
    python train.py +experiment=ssd data.root=DIR weights=best.pt train.max_minutes=10
    python train.py resume=outputs/RUN
    torchrun --nproc-per-node=8 train.py +experiment=mlperf_ssd300 data.root=COCO_DIR
    """

    name: str
    stages: tuple[Stage, ...]
    output_dir: Path | None
    resume: Path | None
    weights: Path | None
    data: DataSettings
    model: ModelSettings
    evaluation: EvaluationSettings
    export: ExportSettings
    benchmark: BenchmarkSettings
    callbacks: tuple[Code, ...]
