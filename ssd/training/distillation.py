"""Learning a vision transformer's features beside the boxes.

A photo has a handful of boxes, but a teacher such as DINOv2 describes every patch of it. That keeps a small
pretraining set from narrowing the network to its own classes. Nothing here is stored with the detector.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, interpolate

from ssd.errors import SsdError, first_line
from ssd.models.detector import Detector, Grid, probe

_STRIDE = 16  # input pixels for each of the teacher's patches


class Teacher(nn.Module):
    """A frozen transformer from the Hugging Face hub or a folder. It takes images with ImageNet's normalisation."""

    def __init__(self, name: str, input_size: tuple[int, int]) -> None:
        super().__init__()
        try:
            from transformers import AutoModel
        except ImportError as error:
            raise SsdError("teacher.name needs transformers: pip install transformers") from error
        try:
            self.model = AutoModel.from_pretrained(name, trust_remote_code=False, use_safetensors=True)
        except (OSError, ValueError) as error:
            raise SsdError(f"cannot load the teacher {name}: {first_line(error)}") from error
        if self.model.config.model_type not in ("dinov2", "dinov2_with_registers"):
            raise SsdError(f"the teacher must be a DINOv2 model, and {name} is a {self.model.config.model_type}")
        self.grid: Grid = (input_size[0] // _STRIDE, input_size[1] // _STRIDE)
        self.width: int = self.model.config.hidden_size
        self._size = [cells * self.model.config.patch_size for cells in self.grid]
        self.eval().requires_grad_(False)

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        """N x patches x width, without what all patches have in common, which is too easy to imitate."""
        tokens = self.model(interpolate(images, self._size, mode="bilinear")).last_hidden_state
        patches = tokens[:, -self.grid[0] * self.grid[1] :].float()
        return patches - patches.mean(dim=(0, 1))


class Student(nn.Module):
    """A detector's parts, under their own names, with a branch from its neck that imitates the teacher."""

    def __init__(self, detector: Detector, teacher: Teacher) -> None:
        super().__init__()
        self.backbone, self.neck, self.head = detector.backbone, detector.neck, detector.head
        self.grid = teacher.grid
        levels = probe(nn.Sequential(self.backbone, self.neck), detector.spec.input_size)
        self.imitator = nn.Sequential(
            nn.Linear(sum(level.shape[1] for level in levels), teacher.width),
            nn.ReLU(),
            nn.Linear(teacher.width, teacher.width),
        )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Logits, deltas, and the imitation: N x patches x the teacher's width."""
        levels = self.neck(self.backbone(images))
        joined = torch.cat([interpolate(level, self.grid, mode="bilinear") for level in levels], 1)
        return *self.head(levels), self.imitator(joined.flatten(2).mT)


def imitation_error(imitation: Tensor, wanted: Tensor) -> Tensor:
    """1 for unrelated features and 0 for a perfect likeness, as a mean over the batch."""
    return 1 - cosine_similarity(imitation.float(), wanted, dim=2).mean()
