"""DRIT's networks (Lee et al., 2018). At `width` 64 and 3 `blocks` they have the paper's size."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

STYLE_SIZE = 8
STRIDE = 4  # of content maps
Norm = type[nn.Module]


def conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, padding_mode="reflect")


class InstanceNorm(nn.Module):
    """Batch norm over a table with a column for each image's channel. PyTorch's instance norm
    drops the channels-last layout, and its GroupNorm is slow in it."""

    def forward(self, maps: Tensor) -> Tensor:
        pixels = maps.permute(2, 3, 0, 1)
        table = F.batch_norm(pixels.flatten(2).flatten(0, 1), None, None, training=True)
        return table.view(pixels.shape).permute(2, 3, 0, 1).clone(memory_format=torch.channels_last)


class PixelNorm(nn.Module):
    """Normalises each pixel's channels. Unlike instance norm, it treats a place in a small crop as
    it treats the same place in the whole image."""

    def forward(self, maps: Tensor) -> Tensor:
        return F.layer_norm(maps.movedim(1, 3), maps.shape[1:2]).movedim(3, 1)


def with_style(maps: Tensor, style: Tensor) -> Tensor:
    planes = style.to(maps.dtype)[:, :, None, None].expand(-1, -1, *maps.shape[2:])
    return torch.cat([maps, planes], dim=1).contiguous(memory_format=torch.channels_last)


class Residual(nn.Sequential):
    def __init__(self, channels: int, norm: Norm) -> None:
        first, second = ([conv(channels, channels, 3), norm()] for _ in range(2))
        super().__init__(*first, nn.ReLU(inplace=True), *second)

    def forward(self, maps: Tensor) -> Tensor:
        return maps + super().forward(maps)


def content_encoder(width: int, blocks: int, norm: Norm) -> nn.Module:
    """(N, 3, H, W) to (N, 4 * width, H / 4, W / 4), up to the block that the domains share."""
    layers = [conv(3, width, 7), nn.LeakyReLU(inplace=True)]
    for inputs, outputs in pairwise([width, 2 * width, 4 * width]):
        layers += [conv(inputs, outputs, 3, 2), norm(), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, *(Residual(4 * width, norm) for _ in range(blocks)))


class _PooledResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.LeakyReLU(0.2),
            conv(inputs, inputs, 3),
            nn.LeakyReLU(0.2),
            conv(inputs, outputs, 3),
        )
        self.shortcut = nn.Conv2d(inputs, outputs, 1)

    def forward(self, maps: Tensor) -> Tensor:
        return F.avg_pool2d(self.body(maps), 2) + self.shortcut(F.avg_pool2d(maps, 2))


def style_encoder(width: int) -> nn.Module:
    """(N, 3, H, W) to (N, 2 * STYLE_SIZE): the means, then the log-variances."""
    return nn.Sequential(
        conv(3, width, 4, 2),
        *(_PooledResidual(step * width, (step + 1) * width) for step in (1, 2, 3)),
        nn.LeakyReLU(0.2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(4 * width, 2 * STYLE_SIZE),
    )


def styling_blocks(width: int, blocks: int, norm: Norm) -> nn.Module:
    """The residual blocks that mix a style into content that has it appended."""
    return nn.Sequential(*(Residual(4 * width + STYLE_SIZE, norm) for _ in range(blocks)))


class AdaptiveBlocks(nn.Module):
    """MUNIT's residual blocks: a style sets the gain and the offset that follow each norm."""

    def __init__(self, channels: int, blocks: int, norm: Norm) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Sequential(conv(channels, channels, 3), norm()) for _ in range(2 * blocks)
        )
        self.from_style = nn.Sequential(
            *(nn.Linear(STYLE_SIZE, channels), nn.ReLU(), nn.Linear(channels, channels), nn.ReLU()),
            nn.Linear(channels, 2 * channels * len(self.layers)),
        )

    def forward(self, maps: Tensor, style: Tensor) -> Tensor:
        settings = self.from_style(style).view(len(style), len(self.layers), 2, -1, 1, 1)

        def layer(index: int, inputs: Tensor) -> Tensor:
            gain, offset = settings[:, index].unbind(1)
            return self.layers[index](inputs) * (1 + gain) + offset

        for first in range(0, len(self.layers), 2):
            maps = maps + layer(first + 1, layer(first, maps).relu())
        return maps


class Decoder(nn.Module):
    """Styled maps to an image in [-1, 1], with the style appended again at each size."""

    def __init__(self, width: int) -> None:
        super().__init__()
        channels, self.stages = 4 * width + STYLE_SIZE, nn.ModuleList()
        for _ in range(2):
            inputs, channels = channels + STYLE_SIZE, (channels + STYLE_SIZE) // 2
            upsample = nn.ConvTranspose2d(inputs, channels, 3, 2, padding=1, output_padding=1)
            self.stages.append(nn.Sequential(upsample, nn.GroupNorm(1, channels), nn.ReLU(True)))
        self.to_image = nn.Conv2d(channels + STYLE_SIZE, 3, 1)

    def forward(self, maps: Tensor, style: Tensor) -> Tensor:
        for stage in self.stages:
            maps = stage(with_style(maps, style))
        return self.to_image(with_style(maps, style)).float().tanh()
