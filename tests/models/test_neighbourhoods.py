import pytest
import torch

from ssd.boxes import centres_and_sizes
from ssd.models.neighbourhoods import Neighbourhoods
from tests.models.test_finetune import SIZES, build


@pytest.mark.parametrize("name", SIZES)
def test_each_default_box_of_the_finest_level_is_near_its_own_centre(name):
    _, size, overrides = SIZES[name]
    detector = build(name, size, ["cat"], *overrides)
    centres, _ = centres_and_sizes(detector.anchors[: detector.level_sizes[0]])
    near = Neighbourhoods(detector, 2)(centres[None])[0]
    assert (near == torch.arange(len(centres))[:, None]).any(dim=1).all()
