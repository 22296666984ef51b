"""Scoring between epochs, through the same runtime as every other evaluation."""

from typing import NamedTuple

from ssd.config.evaluation import EvaluationSettings
from ssd.config.train import LoopSettings
from ssd.core.structures import Split
from ssd.evaluation.analysis import best_threshold
from ssd.evaluation.coco import score
from ssd.runtimes.scoring import detect_split
from ssd.runtimes.torch_runtime import TorchRuntime
from ssd.system import distributed
from ssd.training.learner import Learner


class Validation(NamedTuple):
    ap: float
    ap50: float
    score_threshold: float | None  # with the best F1


def scoring_batch_size(train: LoopSettings) -> int | None:
    """It follows the micro-batch, so that this one setting bounds a run's memory."""
    return train.micro_batch_size and min(train.micro_batch_size, 32)


def validate(learner: Learner, split: Split, settings: EvaluationSettings) -> Validation:
    """In the precision of training. Each image is seen by one rank, and all ranks get the result."""
    batch_size = scoring_batch_size(learner.recipe.train)
    runtime = TorchRuntime(learner.detector, learner.device, learner.precision, batch_size)
    found = distributed.map_shards(lambda shard: detect_split(runtime, split.subset(shard)), len(split))

    def scored() -> Validation:
        coco = score(split, found, settings.engine, settings.max_detections).coco
        return Validation(coco["AP"] or 0.0, coco["AP50"] or 0.0, best_threshold(split, found, settings.max_detections))

    return distributed.on_first_rank(scored)
