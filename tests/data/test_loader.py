import pickle
import shutil
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest
import torch

from ssd.config.compose import compose
from ssd.data.augmentation import Augmentation
from ssd.data.dataset import open_dataset
from ssd.data.device_augment import DeviceBatches, DeviceSamples, render_batch
from ssd.data.loader import Batches, BatchOrder, Job, load_batches
from ssd.data.samples import Samples
from ssd.errors import SsdError
from ssd.models import make_spec
from ssd.training.faults import explained
from tests.runs import TINY_MODEL

SSD_STEPS = [
    {"name": name} for name in ("RandomPhotometricDistort", "RandomZoomOut", "RandomIoUCrop", "RandomHorizontalFlip")
]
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


def test_the_device_renders_what_the_host_does(scenes, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data")
    grey = min(data.glob("train/*.jpg"))  # such files take the host's decoder
    PIL.Image.open(grey).convert("L").save(grey)
    split, augmentation = parts(data, SSD_STEPS)
    host = Batches(Samples(split, augmentation, cache_mb=10))[JOB]
    device = DeviceBatches(DeviceSamples(split, augmentation))[JOB]
    assert [item.source.ndim for item in device.images] == [3] + [1] * 23
    difference = (render_batch(device.images, torch.device("cpu")).int() - host.images).abs().float()
    assert difference.max() <= 8 and difference.mean(dim=(1, 2, 3)).max() < 1.5  # the host's hue has 180 steps
    assert np.array_equal(device.boxes, host.boxes) and np.array_equal(device.labels, host.labels)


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


def test_a_worker_lost_while_handing_over_a_batch_is_named():
    with (
        pytest.raises(SsdError, match="a loader worker died"),
        explained(8),
        load_batches([CutShort()], [0], workers=1) as batches,
    ):
        next(batches)
