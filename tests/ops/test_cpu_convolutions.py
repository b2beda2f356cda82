from contextlib import nullcontext

import pytest
import torch
from torch import nn

from domain_adapt.ops.cpu_convolutions import FastConvolutions
from helpers import tiny_model


def assert_equals_pytorchs(conv, maps, method):
    with FastConvolutions():
        fast = conv(maps)
    assert method in fast.grad_fn.name()
    direct = conv(maps)
    grad, inputs = torch.randn_like(direct), [maps] * maps.requires_grad + [*conv.parameters()]
    results = [[out, *torch.autograd.grad(out, inputs, grad)] for out in (fast, direct)]
    for ours, exact in zip(*results, strict=True):
        assert (ours - exact).abs().max() < 1e-4 * exact.abs().max()


@pytest.mark.parametrize(
    "shape",
    [(1, 128, 150, 67), (9, 130, 38, 38), (40, 128, 3, 1), (2, 128, 16, 16), (4, 64, 28, 28)],
)
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("padding_mode", ["zeros", "replicate"])
def test_winograds_method_equals_the_direct_convolution(shape, bias, padding_mode):
    conv = nn.Conv2d(shape[1], 136, 3, padding=1, bias=bias, padding_mode=padding_mode)
    assert_equals_pytorchs(conv, torch.randn(shape, requires_grad=True), "Winograd")


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (nn.Conv2d, {"kernel_size": 3, "stride": 2, "padding": 1}),
        (nn.Conv2d, {"kernel_size": (4, 3), "stride": (3, 1), "padding": (0, 2), "bias": False}),
        (nn.ConvTranspose2d, {"kernel_size": 3, "stride": 2, "padding": 1, "output_padding": 1}),
        (nn.ConvTranspose2d, {"kernel_size": 4, "stride": (1, 3)}),
    ],
)
@pytest.mark.parametrize("shape", [(130, 64, 5, 4), (3, 64, 61, 70)])
@pytest.mark.parametrize("needs_gradient", [True, False])
def test_the_weight_gradient_equals_pytorchs(kind, options, shape, needs_gradient):
    maps = torch.randn(shape, requires_grad=needs_gradient)
    assert_equals_pytorchs(kind(64, 72, **options), maps, "DirectConv")


@pytest.mark.parametrize(
    "options", [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding": 2}, {"padding": "same"}]
)
def test_other_convolutions_are_left_alone(options):
    conv, maps = nn.Conv2d(256, 128, 3, **{"padding": 1} | options), torch.randn(2, 256, 16, 16)
    with FastConvolutions():
        result = conv(maps)
    assert result.equal(conv(maps))
    assert_equals_pytorchs(conv, maps, "ConvolutionBackward")


@pytest.mark.parametrize(
    ("options", "method"), [({"padding": 1}, "Winograd"), ({"stride": 2}, "DirectConv")]
)
def test_second_derivatives_equal_pytorchs(options, method):
    conv, maps = nn.Conv2d(64, 64, 3, **options), torch.randn(1, 64, 56, 56, requires_grad=True)
    results = []
    for context in FastConvolutions(), nullcontext():
        with context:
            result = conv(maps)
        assert (method in result.grad_fn.name()) == (not results)
        (slope,) = torch.autograd.grad(result.tanh().sum(), maps, create_graph=True)
        results.append(torch.autograd.grad(slope.square().sum(), [maps, *conv.parameters()]))
    for ours, exact in zip(*results, strict=True):
        assert (ours - exact).abs().max() < 1e-3 * exact.abs().max()


@pytest.mark.parametrize("fast", [True, False])
def test_they_can_be_turned_off(fast):
    detector = tiny_model("Base-RetinaNet-R18.yaml", "MODEL.FAST_CPU_CONV", fast).detector
    with detector.fast_math():
        result = nn.Conv2d(128, 128, 3, padding=1)(torch.randn(2, 128, 16, 16))
    assert ("Winograd" in result.grad_fn.name()) == fast
