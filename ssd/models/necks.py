"""The everyday recipe's feature pyramid."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn.functional import interpolate
from torchvision.ops import Conv2dNormActivation


class TopDownNeck(nn.Module):
    """Adds coarser levels below the backbone's last, then passes context back up to the finer ones."""

    def __init__(self, channels: Sequence[int], width: int, levels: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(Conv2dNormActivation(count, width, 1) for count in channels)
        self.extras = nn.ModuleList(
            nn.Sequential(Conv2dNormActivation(width, width, 3, stride=2), Conv2dNormActivation(width, width, 3))
            for _ in range(levels - len(channels))
        )
        self.blends = nn.ModuleList(Conv2dNormActivation(width, width, 3) for _ in range(levels))

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        levels = [lateral(feature) for lateral, feature in zip(self.laterals, features, strict=True)]
        for extra in self.extras:
            levels.append(extra(levels[-1]))
        outputs: list[Tensor] = []
        for level, blend in zip(levels[::-1], self.blends, strict=True):
            if outputs:
                level = level + interpolate(outputs[0], size=level.shape[-2:], mode="nearest")
            outputs.insert(0, blend(level))
        return outputs
