"""`train.py`: the stages of a run, each of which is done once and kept."""

import logging
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from ssd import distributed
from ssd.config.train import TrainConfig
from ssd.data.dataset import Dataset, open_dataset
from ssd.files import plain
from ssd.training.events import Console, History
from ssd.training.loop import Trainer
from ssd.training.mlperf_log import MlperfLog, Submission
from ssd.training.run_folder import RunFolder
from ssd.training.start import initial_detector, trainable
from ssd.training.validation import validate

log = logging.getLogger(__name__)


def run(config: TrainConfig) -> Path:
    """Returns the run's folder."""
    settings = _settings(config)
    with ExitStack() as ownership, distributed.session():
        requested = config.resume or config.output_dir
        folder = distributed.on_first_rank(lambda: RunFolder.choose(requested, settings))
        distributed.on_first_rank(
            lambda: ownership.enter_context(folder.claim(settings, bool(config.resume)))
        )
        clock_start = time.monotonic()
        dataset = open_dataset(config.data)
        _train(config, dataset, folder, clock_start)
    return folder.path


def _train(config: TrainConfig, dataset: Dataset, folder: RunFolder, clock_start: float) -> None:
    split, val = trainable(dataset.split("train"), config.train), dataset.split("val")
    detector = initial_detector(config.model, split, config.weights, config.seed)
    log.info("%s %s", detector.spec.input_size, detector.spec.options)
    submission = Submission.of(config, _settings(config), dataset, len(split))
    mlperf_log = MlperfLog(folder.path / "mlperf.log", submission, clock_start)
    trainer = Trainer(
        detector,
        split,
        partial(validate, split=val, settings=config.evaluation),
        config,
        folder.checkpoints,
        [Console(), History(folder.path / "history.jsonl"), mlperf_log],
    )
    with closing(mlperf_log):
        trainer.fit(clock_start)


def _settings(config: TrainConfig) -> dict[str, Any]:
    settings: dict[str, Any] = plain(config)
    del settings["resume"], settings["output_dir"]
    return settings
