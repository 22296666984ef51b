import torch
from torchvision.models.detection._utils import BoxCoder
from torchvision.ops import box_iou, generalized_box_iou

from ssd.boxes import decode, encode, generalized_iou, iou

generator = torch.Generator().manual_seed(0)
FIRST, SECOND = (torch.rand(2, 50, 2, 2, generator=generator).add(0.01).cumsum(2).flatten(2) * 100).unbind()


def test_coding_equals_torchvision_and_inverts():
    deltas = encode(FIRST, SECOND, (10, 5))
    torch.testing.assert_close(deltas, BoxCoder((10, 10, 5, 5)).encode_single(FIRST, SECOND))
    torch.testing.assert_close(decode(deltas, SECOND, (10, 5)), FIRST, atol=1e-3, rtol=0)


def test_overlaps_equal_torchvision():
    torch.testing.assert_close(iou(FIRST[:, None], SECOND), box_iou(FIRST, SECOND))
    torch.testing.assert_close(generalized_iou(FIRST, SECOND), generalized_box_iou(FIRST, SECOND).diag())
