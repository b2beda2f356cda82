import pytest
import torch
from torch import nn

from domain_adapt.modeling.winograd import WinogradMode


@pytest.mark.parametrize(
    "shape", [(1, 128, 150, 67), (9, 130, 38, 38), (40, 128, 3, 1), (2, 128, 16, 16)]
)
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("padding_mode", ["zeros", "replicate"])
def test_it_equals_the_direct_convolution(shape, bias, padding_mode):
    conv = nn.Conv2d(shape[1], 136, 3, padding=1, bias=bias, padding_mode=padding_mode)
    maps = torch.randn(shape, requires_grad=True)
    with WinogradMode():
        fast = conv(maps)
    assert "Winograd" in fast.grad_fn.name()
    direct = conv(maps)
    grad, inputs = torch.randn_like(direct), [maps, *conv.parameters()]
    results = [[out, *torch.autograd.grad(out, inputs, grad)] for out in (fast, direct)]
    for ours, exact in zip(*results, strict=True):
        assert (ours - exact).abs().max() < 1e-4 * exact.abs().max()


@pytest.mark.parametrize("options", [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding": 2}])
def test_other_convolutions_are_left_alone(options):
    conv, maps = nn.Conv2d(256, 128, 3, **{"padding": 1} | options), torch.randn(2, 256, 16, 16)
    with WinogradMode():
        result = conv(maps)
    assert result.equal(conv(maps))
