"""Picks the quickest way through each convolution, for CPUs that compute in fp32."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.modules.utils import _pair
from torch.overrides import TorchFunctionMode

from .winograd import WinogradConv, stock_backward

_BAND_VALUES = 2**20  # bounds the copy of the windows, which is many times the size of its maps


def _weight_gradient(maps: Tensor, grad: Tensor, weight: Tensor, stride: Any, pad: Any) -> Tensor:
    """The gradient of each output pixel times the window of `maps` that it came from."""
    padded = F.pad(maps.movedim(1, 3), (0, 0, pad[1], pad[1], pad[0], pad[0]))
    windows = padded.unfold(1, weight.shape[2], stride[0]).unfold(2, weight.shape[3], stride[1])
    rows = max(1, _BAND_VALUES // windows[:, 0].numel())
    total = weight.new_empty(len(weight), weight[0].numel())
    bands = zip(
        windows.movedim(3, 5).split(rows, 1), grad.movedim(1, 3).split(rows, 1), strict=True
    )
    for index, (seen, own) in enumerate(bands):
        total.addmm_(own.flatten(0, 2).T, seen.reshape(-1, total.shape[1]), beta=min(index, 1))
    return total.unflatten(1, (*weight.shape[2:], -1)).movedim(3, 1)


class _DirectConv(torch.autograd.Function):
    """oneDNN's convolution, but for its weight gradient: on large maps, a matrix product is up to
    three times as fast as its channels-last one."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor | None, *shape: Any) -> Tensor:
        ctx.save_for_backward(maps, weight)
        ctx.shape = shape
        return torch.convolution(maps, weight, bias, *shape)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():  # a second derivative is wanted
            return *stock_backward(ctx, grad, ctx.shape), *(None for _ in ctx.shape)
        (maps, weight), (stride, padding, _, transposed, *_) = ctx.saved_tensors, ctx.shape
        for_maps, _, for_bias = ctx.needs_input_grad[:3]
        grad = grad.contiguous(memory_format=torch.channels_last)
        grad_maps, *_ = torch.ops.aten.convolution_backward(
            grad, maps, weight, None, *ctx.shape, [for_maps, False, False]
        )
        fine, coarse = (grad, maps) if transposed else (maps, grad)
        return (
            grad_maps,
            _weight_gradient(fine, coarse, weight, stride, padding),
            grad.sum((0, 2, 3)) if for_bias else None,
            *(None for _ in ctx.shape),
        )


def _winograd_pays(maps: Tensor, weight: Tensor) -> bool:
    """With few channels or few tiles, the transforms cost more than they save."""
    channels, tiles = min(weight.shape[:2]), maps[:, 0, ::4, ::4].numel()
    return (channels >= 128 and tiles >= 32) or (channels >= 64 and tiles >= 150)


def suits_winograd(
    maps: Tensor, weight: Tensor, stride: Any, padding: Any, dilation: Any, groups: int
) -> bool:
    shape = weight.shape[2:], _pair(stride), _pair(dilation), groups
    is_plain = shape == ((3, 3), (1, 1), (1, 1), 1) and _pair(padding) in ((0, 0), (1, 1))
    return is_plain and _winograd_pays(maps, weight)


def _product_pays(maps: Tensor, weight: Tensor, dilation: Any, groups: int) -> bool:
    plain = _pair(dilation) == (1, 1) and groups == 1 and weight.shape[2] > 1
    large = min(weight.shape[:2]) >= 64 and maps[:, 0].numel() >= 2500
    large |= weight.numel() >= 2**20  # oneDNN would reorder as many values twice
    return plain and large and weight.requires_grad and torch.is_grad_enabled()


def _conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    if not isinstance(padding, str):
        stride, padding, dilation = map(_pair, (stride, padding, dilation))
        if suits_winograd(input, weight, stride, padding, dilation, groups):
            return WinogradConv.apply(input, weight, bias, padding[0])
        if _product_pays(input, weight, dilation, groups):
            return _DirectConv.apply(
                input, weight, bias, stride, padding, dilation, False, (0, 0), 1
            )
    return F.conv2d(input, weight, bias, stride, padding, dilation, groups)


def _conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor:
    run = _DirectConv.apply if _product_pays(input, weight, dilation, groups) else torch.convolution
    stride, padding, dilation, extra = map(_pair, (stride, padding, dilation, output_padding))
    return run(input, weight, bias, stride, padding, dilation, True, extra, groups)


_REPLACED: dict[Callable[..., Any], Callable[..., Any]] = {
    F.conv2d: _conv2d,
    F.conv_transpose2d: _conv_transpose2d,
}


class FastConvolutions(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return _REPLACED.get(func, func)(*args, **(kwargs or {}))
