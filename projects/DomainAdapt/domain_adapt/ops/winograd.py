"""3x3 convolutions by Winograd's F(4x4, 3x3), for CPUs that compute in fp32.

It needs a quarter of the multiplications (Lavin and Gray, 2016), and oneDNN has no such kernel on
x86. Results match the direct convolution's to about 1e-5 of the largest value.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def _on_both_axes(rows: list[list[int]]) -> Tensor:
    matrix = torch.tensor(rows, dtype=torch.float32)
    return torch.kron(matrix, matrix)


# fmt: off
_INPUT = _on_both_axes([[4,  0, -5,  0, 1, 0],
                        [0, -4, -4,  1, 1, 0],
                        [0,  4, -4, -1, 1, 0],
                        [0, -2, -1,  2, 1, 0],
                        [0,  2, -1, -2, 1, 0],
                        [0,  4,  0, -5, 0, 1]])
_OUTPUT = _on_both_axes([[1, 1,  1, 1,  1, 0],
                         [0, 1, -1, 2, -2, 0],
                         [0, 1,  1, 4,  4, 0],
                         [0, 1, -1, 8, -8, 1]])
_KERNEL = _on_both_axes([[6, 0, 0], [-4, -4, -4], [-4, 4, -4],
                         [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24**2
# fmt: on

_CHUNK_TILES = 300  # bounds the intermediates, which are 2.25 times the size of their input


def _pad_to_tiles(maps: Tensor, border: int, size: Sequence[int]) -> Tensor:
    """(N, C, H, W) to (N, H', W', C): a border of zeros, and more to fill the last 4x4 tiles of a
    result of `size`."""
    padding = (0, 0, border, border + -size[1] % 4, border, border + -size[0] % 4)
    maps = maps.permute(0, 2, 3, 1)
    return F.pad(maps, padding) if any(padding) else maps


def _tiles(padded: Tensor, size: int) -> Tensor:
    """A (size, size, N, rows, columns, C) view of the windows that start every 4 pixels."""
    return padded.unfold(1, size, 4).unfold(2, size, 4).permute(4, 5, 0, 1, 2, 3)


def _chunks(*tilings: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Splits tilings alike: into groups of small images, or bands of large ones."""
    rows, columns = tilings[0].shape[3:5]
    images = max(1, _CHUNK_TILES // (rows * columns))
    bands = max(1, rows * columns // _CHUNK_TILES)
    for group in zip(*(tiling.split(images, 2) for tiling in tilings), strict=True):
        yield from zip(*(tiling.chunk(bands, 3) for tiling in group), strict=True)


def _transform(matrix: Tensor, tiles: Tensor) -> Tensor:
    """Applies `matrix` within each tile, giving (matrix rows, tiles, C)."""
    return (matrix @ tiles.reshape(matrix.shape[1], -1)).view(len(matrix), -1, tiles.shape[-1])


def winograd_kernels(weight: Tensor) -> Tensor:
    return _transform(_KERNEL, weight.permute(2, 3, 0, 1))


def stock_backward(ctx: Any, grad: Tensor, shape: Sequence[Any]) -> tuple[Tensor | None, ...]:
    """PyTorch's own gradients for the maps and weight that `ctx` saved, and for the bias."""
    return torch.ops.aten.convolution_backward(
        grad, *ctx.saved_tensors, [grad.shape[1]], *shape, ctx.needs_input_grad[:3]
    )


def convolve(maps: Tensor, kernels: Tensor, bias: Tensor | None, border: int) -> Tensor:
    count, (height, width) = len(maps), (side + 2 * border - 2 for side in maps.shape[2:])
    inputs = _tiles(_pad_to_tiles(maps, border, (height, width)), 6)
    padded = maps.new_empty(count, inputs.shape[3] * 4, inputs.shape[4] * 4, kernels.shape[1])
    for source, result in _chunks(inputs, _tiles(padded, 4)):
        products = _transform(_INPUT, source) @ kernels.mT
        if bias is not None:
            products[7] += bias  # _OUTPUT's column 7 is all ones
        result.copy_(_transform(_OUTPUT, products).view(result.shape))
    cropped = padded[:, :height, :width].contiguous()
    return cropped.permute(0, 3, 1, 2).detach()  # not a view, so in-place ReLU may follow


class WinogradConv(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor | None, border: int) -> Tensor:
        ctx.border = border
        ctx.save_for_backward(maps, weight)  # the kernels are four times its size
        return convolve(maps, winograd_kernels(weight), bias, border)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        maps, weight = ctx.saved_tensors
        if torch.is_grad_enabled():  # a second derivative is wanted, and what follows has none
            shape = (1, 1), (ctx.border,) * 2, (1, 1), False, (0, 0), 1
            return *stock_backward(ctx, grad, shape), None
        kernels = winograd_kernels(weight)
        for_maps, for_weight, for_bias, _ = ctx.needs_input_grad
        border, size = ctx.border, grad.shape[2:]
        padded = _pad_to_tiles(maps, border, size)
        grad_padded = torch.zeros_like(padded)
        grad_kernels, started = torch.empty_like(kernels), 0
        tilings = _tiles(padded, 6), _tiles(grad_padded, 6), _tiles(_pad_to_tiles(grad, 0, size), 4)
        for source, grad_source, grad_result in _chunks(*tilings):
            grad_products = _transform(_OUTPUT.T, grad_result)
            if for_weight:
                grad_kernels.baddbmm_(grad_products.mT, _transform(_INPUT, source), beta=started)
                started = 1
            if for_maps:
                update = _transform(_INPUT.T, grad_products @ kernels).view(grad_source.shape)
                # Windows overlap by 2 pixels; within each of these four parts they do not.
                for rows in slice(4), slice(4, 6):
                    for columns in slice(4), slice(4, 6):
                        grad_source[rows, columns].add_(update[rows, columns])
        height, width = maps.shape[2:]
        grad_maps = grad_padded[:, border : height + border, border : width + border].permute(
            0, 3, 1, 2
        )
        return (
            grad_maps if for_maps else None,
            _transform(_KERNEL.T, grad_kernels).unflatten(0, (3, 3)).permute(2, 3, 0, 1)
            if for_weight
            else None,
            grad.sum((0, 2, 3)) if for_bias else None,
            None,
        )
