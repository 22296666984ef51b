import itertools
import pickle
import time
from dataclasses import replace

import numpy as np
import pytest
import torch

from ssd.config.compose import compose
from ssd.data.augmentation import Augmentation
from ssd.data.dataset import open_dataset
from ssd.data.loader import Batches, BatchOrder, Job, load_batches
from ssd.data.samples import Samples
from ssd.errors import SsdError
from ssd.models import make_spec
from ssd.training.faults import explained
from tests.runs import TINY_MODEL

JOB = Job(list(range(24)), [(0, 0, place) for place in range(24)], True)


def parts(root, steps):
    config = compose("train", [*TINY_MODEL, f"data.root={root}"])
    split = open_dataset(config.data).split("train").with_clean_boxes()
    return split, Augmentation(steps, make_spec(config.model, split.classes))


def draws(order):
    return [pair for job in order for pair in zip(job.seeds, job.indices, strict=True)]


def test_ranks_micro_batches_and_restarts_see_the_same_samples():
    alone = BatchOrder(images=10, batch_size=7, micro_batch_size=7, steps_per_epoch=2, steps=range(6), seed=3)
    shared = [draws(replace(alone, rank=rank, world_size=3, micro_batch_size=2)) for rank in range(3)]
    assert sorted(sum(shared, [])) == draws(alone)  # noqa: RUF017
    assert draws(replace(alone, steps=range(3, 6))) == draws(alone)[21:]
    first, second = ([index for _, index in draws(alone)[start : start + 10]] for start in (0, 14))
    assert sorted(first) == sorted(second) == list(range(10)) and first != second


def test_the_cache_changes_no_sample_of_small_images(scenes):
    cached, direct = (
        Batches(Samples(*parts(scenes, [{"name": "RandomZoom", "min_zoom": 1.0}]), megabytes))[JOB]
        for megabytes in (10, 0)
    )
    assert torch.equal(cached.images, direct.images) and np.array_equal(cached.boxes, direct.boxes)


def test_a_pickled_cache_shares_the_pixels_instead_of_copying_them(scenes):
    """As a spawned worker or another rank receives it."""
    cache = Samples(*parts(scenes, []), cache_mb=10).cache
    message = pickle.dumps(cache)
    copy = pickle.loads(message)
    assert len(message) < cache.get(0).nbytes
    cache.get(3)[:] = 7
    assert (copy.get(3) == 7).all() and np.array_equal(copy.get(4), cache.get(4))


def test_torchvisions_transforms_are_seeded_too_and_end_at_the_input_size(scenes):
    steps = [{"name": "RandomRotation", "degrees": 30, "expand": True}]
    first, again = (Batches(Samples(*parts(scenes, steps)))[JOB] for _ in range(2))
    assert first.images.shape == (24, 96, 128, 3) and torch.equal(first.images, again.images)
    assert not torch.equal(first.images, Batches(Samples(*parts(scenes, [])))[JOB].images)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"name": "RandomZoom", "zoom": 2}, "unknown argument zoom"),
        ({"name": "RandomHorizontalFlip", "p": 2}, "<= 1.0"),
        ({"name": "os.system"}, "no transform named"),
    ],
)
def test_a_wrong_step_is_named(scenes, step, message):
    with pytest.raises(SsdError, match=message):
        parts(scenes, [step])


class CutShort:
    """Unpickling it meets the end of the stream, as when a batch's worker has just died."""

    def __reduce__(self):
        return pickle.loads, (b"",)


class Dying(Batches):
    def make(self, job, out=None):
        return super().make(job, out)._replace(indices=CutShort())


def test_a_worker_lost_while_handing_over_a_batch_is_named(scenes):
    order = BatchOrder(images=24, batch_size=2, micro_batch_size=2, steps_per_epoch=12, steps=range(1), seed=0)
    with (
        pytest.raises(SsdError, match="a loader worker died"),
        explained(8),
        load_batches(Dying(Samples(*parts(scenes, []))), order, workers=1) as batches,
    ):
        next(batches)


def test_workers_never_write_over_a_step_that_is_in_use(scenes):
    batches = Batches(Samples(*parts(scenes, [{"name": "Mosaic"}])))
    order = BatchOrder(images=24, batch_size=7, micro_batch_size=2, steps_per_epoch=4, steps=range(6), seed=0)
    expected = iter([batches[job].images for job in order])
    with load_batches(batches, order, workers=2) as loaded:
        for _ in order.steps:
            step = list(itertools.islice(loaded, 4))
            time.sleep(0.1)  # for the workers to get as far ahead as they may
            assert all(torch.equal(batch.images, next(expected)) for batch in step)
