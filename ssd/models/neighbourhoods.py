"""The default boxes around a point, found from the grids, so that the cost does not grow with the input."""

import torch
from torch import Tensor, nn

from ssd.models.detector import Detector


class Neighbourhoods(nn.Module):
    """On each level, the `side` x `side` cells nearest to a point. Together they hold K default boxes."""

    scales: Tensor  # levels x 2, cells per pixel in (x, y)
    last_corners: Tensor  # levels x 2, the last (column, row) at which a window fits
    steps: Tensor  # levels x 2, from a default box's index to its neighbour's in (x, y)
    levels: Tensor  # K, of each default box
    offsets: Tensor  # K, each one's index when its window is at the grid's first corner

    def __init__(self, detector: Detector, side: int) -> None:
        super().__init__()
        self.reach = (side - 1) / 2  # in cells, from a point back to its window's first cell
        grids = torch.tensor(detector.grids).flip(1)  # (columns, rows)
        by_level = torch.arange(len(detector.anchors)).split(detector.level_sizes)
        tables = [each.view(*grid, -1) for each, grid in zip(by_level, detector.grids, strict=True)]
        offsets = [table[:side, :side].flatten() for table in tables]
        buffers = {
            "scales": grids / torch.tensor(detector.spec.input_size[::-1]),
            "last_corners": (grids - side).clamp(min=0),
            "steps": torch.tensor([(table.shape[2], table[0].numel()) for table in tables]),
            "levels": torch.cat([torch.full_like(each, level) for level, each in enumerate(offsets)]),
            "offsets": torch.cat(offsets),
        }
        for name, values in buffers.items():
            self.register_buffer(name, values.to(detector.anchors.device), persistent=False)

    def forward(self, points: Tensor) -> Tensor:
        """N x P x 2 points, as (x, y) in input pixels, to N x P x K indices of default boxes."""
        corners = (points[:, :, None] * self.scales - self.reach).long().clamp(min=0).minimum(self.last_corners)
        return (corners * self.steps).sum(dim=3).index_select(2, self.levels) + self.offsets
