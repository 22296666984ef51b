"""Settings, weights, images and comparisons that the reference tests share."""

import json
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from ssd.config.compose import compose
from ssd.models.matching import Targets

VECTORS = Path(__file__).with_name("vectors")
SMALL_RETINANET = ("model.options.backbone=resnet18", "model.input_size=[128,160]")


@cache
def experiment(name, *overrides):
    return compose("train", [f"+experiment={name}", *overrides])


@cache
def model_settings(name, *overrides):
    return compose("train", [f"model={name}", *overrides]).model


def formula_weights(name):
    tensors = {}
    for key, shape, offset, scale in json.loads((VECTORS / f"{name}.weights.json").read_text()):
        noise = np.random.RandomState(zlib.crc32(key.encode())).standard_normal(shape)
        tensors[key] = torch.from_numpy((offset + scale * noise).astype(np.float32))
    return tensors


def formula_images(side):
    """uint8 2 x side x side x 3."""
    blocks = np.random.RandomState(1).randint(0, 256, (2, 20, 20, 3)).astype(np.uint8)
    return torch.from_numpy(blocks.repeat(side // 20, axis=1).repeat(side // 20, axis=2))


def padded(boxes, labels):
    """`Targets` from each image's boxes and 0-based labels, with at least one slot of padding."""
    boxes = pad_sequence([torch.cat([each, torch.zeros(1, 4)]) for each in boxes], batch_first=True)
    labels = [torch.cat([each, torch.tensor([-1])]) for each in labels]
    return Targets(boxes, pad_sequence(labels, batch_first=True, padding_value=-1))


def image_detections(outputs, index):
    """(boxes, scores, labels) of one image from the model's padded outputs."""
    return tuple(each[index, : outputs[3][index]] for each in outputs[:3])


def assert_same_detections(ours, theirs, box_tolerance, score_tolerance=1e-4, cut_short=True):
    """As sets. In a list that was cut short, rivals for the last place may differ if their scores agree."""
    (boxes, scores, labels), (their_boxes, their_scores, their_labels) = (
        [torch.as_tensor(part) for part in each] for each in (ours, theirs)
    )
    torch.testing.assert_close(scores, their_scores, atol=score_tolerance, rtol=0, check_dtype=False)
    same = (
        (labels[:, None] == their_labels)
        & ((scores[:, None] - their_scores).abs() <= score_tolerance)
        & ((boxes[:, None] - their_boxes).abs().amax(2) <= box_tolerance)
    )
    rivals = their_scores <= their_scores[-1] + score_tolerance if cut_short else torch.zeros_like(same[0])
    assert rivals.sum() < len(rivals) / 10
    assert (same.any(0) | rivals).all()
    assert (same.any(1) | rivals).all()
