"""Real detectors with a network so small that exporting them costs only the frame around it."""

import torch
from torch import nn

from ssd.core.spec import ModelSpec, NmsSettings
from ssd.core.steps import parse_steps
from ssd.models.anchors import tile
from ssd.models.detector import Detector
from ssd.models.heads import MultiboxHead

STRETCH = ({"op": "resize", "interpolation": "bilinear", "antialias": False}, {"op": "to_float"})
NMS = NmsSettings(min_score=0.05, candidates=50, candidate_scope="image", iou=0.5, max_detections=20, clip=True)


class TwoLevels(nn.Module):
    def __init__(self):
        super().__init__()
        self.fine, self.coarse = nn.Conv2d(3, 8, 4, stride=4), nn.Conv2d(8, 8, 2, stride=2)

    def forward(self, images):
        fine = self.fine(images)
        return [fine, self.coarse(fine)]


def toy_detector(classes=3, nms=NMS, size=(32, 48), preprocess=STRETCH, background=True, place_anchors=None):
    torch.manual_seed(0)
    names = tuple(f"class {label}" for label in range(classes))
    spec = ModelSpec("toy", {}, size, parse_steps(preprocess), names, nms)
    shapes = torch.tensor([[9.0, 14.0], [15.0, 10.0]])
    return Detector(
        spec,
        backbone=TwoLevels(),
        neck=nn.Identity(),
        head=MultiboxHead([8, 8], [2, 2], classes + background),
        place_anchors=place_anchors or (lambda grids: [tile(shapes, grid, size) for grid in grids]),
        box_weights=(10.0, 5.0),
        background=background,
    ).eval()
