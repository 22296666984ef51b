import copy

import pytest
import torch
from torch import nn

from ssd.training.cpu_kernels import use_fast_cpu_kernels


@pytest.mark.parametrize(("side", "stride"), [(3, 2), (5, 1), (5, 2), (7, 1), (7, 3)])
@pytest.mark.parametrize("size", [(12, 10), (9, 7), (1, 2)])
def test_depthwise_convolution_has_torchs_values_and_gradients(side, stride, size):
    torch.manual_seed(0)
    plain = nn.Conv2d(8, 8, side, stride, side // 2, groups=8)
    fast = copy.deepcopy(plain)
    use_fast_cpu_kernels(fast)
    assert "forward" in vars(fast)
    maps = torch.randn(2, 8, *size).to(memory_format=torch.channels_last).requires_grad_()

    def results(layer):
        output = layer(maps)
        return output, torch.autograd.grad(output.square().sum(), [maps, *layer.parameters()])

    torch.testing.assert_close(results(fast), results(plain), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("size", [(12, 10), (9, 8), (2, 2)])
def test_max_pool_equals_torchs(size):
    fast = nn.MaxPool2d(3, 2, 1)
    use_fast_cpu_kernels(fast)
    maps = torch.randn(2, 4, *size, generator=torch.Generator().manual_seed(0))
    assert torch.equal(fast(maps), nn.MaxPool2d(3, 2, 1)(maps))


def test_a_strided_convolution_of_one_column_has_the_right_gradient_under_autocast():
    torch.manual_seed(0)
    layer = nn.Conv2d(16, 16, 3, 2, 1).to(memory_format=torch.channels_last)
    maps = torch.randn(2, 16, 4, 1)
    [expected] = torch.autograd.grad(layer(maps).sum(), layer.weight)
    use_fast_cpu_kernels(layer)
    with torch.autocast("cpu"):
        output = layer(maps)
    torch.testing.assert_close(torch.autograd.grad(output.sum(), layer.weight)[0], expected)
