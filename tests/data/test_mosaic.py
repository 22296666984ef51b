"""Samples of painted rectangles, whose pixels say where their boxes should be."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

from ssd.config.compose import compose
from ssd.data.augmentation import Augmentation
from ssd.data.dataset import open_dataset
from ssd.data.handedness import handed_classes
from ssd.data.loader import BatchOrder
from ssd.data.mosaic import Mosaic
from ssd.data.samples import Samples
from ssd.data.transforms.plan import Plan
from ssd.models import make_spec
from tests.runs import TINY_MODEL

GEOMETRY = [{"name": "RandomZoom", "fill": [0, 0, 0]}, {"name": "RandomHorizontalFlip"}]
# Outlines in the unit square.
ARROW = np.array([[0, 0.4], [0.6, 0.4], [0.6, 0], [1, 0.5], [0.6, 1], [0.6, 0.6], [0, 0.6]])
FLAG = np.array([[0, 0], [1, 0.3], [0.2, 0.6], [0.2, 1], [0, 1]])
BLOCK = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


def mirrored(outline):
    return outline * [-1, 1] + [1, 0]


def painted(folder, outlines, images=24, noise=0):
    """One object to an image. Class k takes one of `outlines[k]`, and is painted in channel k, modulo 3."""
    rng, records, annotations = np.random.default_rng(0), [], []
    for number in range(images):
        label = number % len(outlines)
        corner, size = rng.integers(0, 60, 2), rng.integers(25, 60, 2)
        pixels = rng.integers(0, noise + 1, (120, 160, 3), dtype=np.uint8)
        outline = outlines[label][rng.integers(len(outlines[label]))]
        cv2.fillPoly(pixels, [(outline * (size - 1) + corner).astype(np.int32)], (255 * np.eye(3)[label % 3]).tolist())
        cv2.imwrite(str(folder / f"{number}.png"), pixels[..., ::-1])
        records.append({"id": number, "file_name": f"{number}.png", "width": 160, "height": 120})
        annotations.append({"image_id": number, "category_id": label + 1, "bbox": [*corner.tolist(), *size.tolist()]})
    categories = [{"id": label + 1, "name": f"class {label}"} for label in range(len(outlines))]
    document = {"images": records, "annotations": annotations, "categories": categories}
    (folder / "labels.json").write_text(json.dumps(document))
    return open_dataset(compose("train", [f"data.root={folder}"]).data).split("all")


def samples_of(split, *steps):
    return Samples(split, Augmentation(steps, make_spec(compose("train", TINY_MODEL).model, split.classes)))


def test_a_mosaics_boxes_hold_exactly_their_objects(tmp_path):
    samples = samples_of(painted(tmp_path, [[BLOCK]] * 3), {"name": "Mosaic", "min_visible": 0}, *GEOMETRY)
    counts = []
    for seed in range(50):
        image, boxes, labels = samples.draw(seed % 24, [seed])
        unexplained = image > 127
        for box, label in zip(boxes, labels, strict=True):
            (x1, y1), (x2, y2) = np.ceil(box[:2] + 1).astype(int), np.floor(box[2:] - 1).astype(int).clip(0)
            assert (image[y1:y2, x1:x2, label] > 127).all()
            (x1, y1), (x2, y2) = np.floor(box[:2]).astype(int), np.ceil(box[2:]).astype(int)
            unexplained[y1:y2, x1:x2, label] = False
        assert image.shape == (96, 128, 3) and not unexplained.any()
        counts.append(len(boxes))
    assert max(counts) == 4 and np.mean(counts) > 3.5  # each tile is cut around an object


def test_the_end_of_a_run_has_whole_images(tmp_path):
    samples = samples_of(painted(tmp_path, [[BLOCK]]), {"name": "Mosaic", "until": 0.75})
    order = BatchOrder(24, 1, 1, 24, range(4), seed=0, share_done=lambda step: step / 4)
    assert [len(samples.draw(0, job.seeds[0], job.share_done)[1]) > 1 for job in order] == [True, True, True, False]


def test_an_unreadable_neighbour_does_not_cost_a_sample(tmp_path):
    split = painted(tmp_path, [[BLOCK]], images=2)
    split.path(1).write_bytes(b"")
    samples = samples_of(split, {"name": "Mosaic", "min_visible": 0})
    assert all(len(samples.draw(0, [seed])[1]) == 4 for seed in range(5))


@pytest.mark.parametrize(
    ("outlines", "handed"),
    [
        ([[ARROW], [mirrored(ARROW)], [BLOCK]], [True, True, False]),
        ([[BLOCK], [FLAG], [mirrored(FLAG)]], [False, True, True]),
        ([[ARROW, mirrored(ARROW)], [FLAG, mirrored(FLAG)], [BLOCK]], [False] * 3),
        ([[ARROW], [BLOCK]], [False] * 2),  # one way round, with no twin to be taken for
        ([[BLOCK], [BLOCK]], [False] * 2),  # told apart by colour
    ],
)
def test_classes_that_mirror_each_other_are_found(tmp_path, outlines, handed):
    assert handed_classes(painted(tmp_path, outlines, images=90, noise=60)).tolist() == handed


def test_only_images_of_handed_classes_are_spared_the_flip(tmp_path):
    split = painted(tmp_path, [[ARROW], [mirrored(ARROW)], [BLOCK]], images=60)
    plain, flipped = samples_of(split), samples_of(split, {"name": "SafeHorizontalFlip", "p": 1})
    kept = [np.array_equal(plain.draw(index, [0])[0], flipped.draw(index, [0])[0]) for index in range(len(split))]
    assert kept == (split.labels < 2).tolist()


def test_classes_with_too_few_objects_are_not_judged(tmp_path):
    split = painted(tmp_path, [[ARROW], [mirrored(ARROW)]], images=4)
    assert not handed_classes(split).any() and not handed_classes(replace(split, classes=("a",))).any()


def test_an_object_that_fills_a_tile_keeps_its_label():
    for seed in range(20):
        plan = Plan.start((100, 100), np.array([[5.0, 5.0, 95.0, 95.0]]))
        Mosaic().crop(plan, np.array([0.3, 0.3]), np.random.default_rng(seed))
        assert plan.boxes.tolist() == [[0, 0, 30, 30]]
