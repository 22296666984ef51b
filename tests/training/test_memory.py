"""Memory stays flat however long a run or an epoch is."""

import time

import numpy as np
import psutil
import pytest

from ssd.data.loader import Batches, BatchOrder, load_batches
from ssd.data.samples import Samples
from ssd.training.callbacks import Callback
from tests.training.test_loop import trainer_for

pytestmark = pytest.mark.slow


def private_mb(process):
    return process.memory_full_info().uss / 2**20


def test_a_run_ten_times_the_usual_length(scenes, tmp_path):
    sizes = []

    class Weigh(Callback):
        def evaluated(self, history):
            sizes.append(private_mb(psutil.Process()))

    trainer = trainer_for(
        scenes, tmp_path, "train.epochs=200", "train.eval_every=5", "train.patience=null", callbacks=[Weigh()]
    )
    trainer.fit(time.monotonic())
    print(f"after 20 epochs {sizes[3]:.0f} MB, after 200 {sizes[-1]:.0f} MB")
    assert sizes[-1] - sizes[3] < 40


def test_a_loader_worker_copies_nothing_of_a_split_of_cocos_size(scenes, tmp_path):
    trainer = trainer_for(scenes, tmp_path)
    large = trainer.split.subset(np.arange(118_000) % len(trainer.split))
    samples = Samples(large, trainer.augmentation)
    order = BatchOrder(len(large), batch_size=32, micro_batch_size=32, steps_per_epoch=3688, steps=range(300), seed=0)
    others = set(psutil.Process().children())
    with load_batches(Batches(samples), order, workers=1) as batches:
        [worker] = set(psutil.Process().children()) - others
        sizes = [private_mb(worker) for step in range(290) if next(batches) and step in (20, 289)]
    print(f"after 20 batches {sizes[0]:.1f} MB, after 290 {sizes[1]:.1f} MB")
    assert sizes[1] - sizes[0] < 5
