"""DRIT's networks (Lee et al., 2018). At `width` 64 and 3 `blocks` they have the paper's size."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

STYLE_SIZE = 8
STRIDE = 4  # of content maps


def _conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, padding_mode="reflect")


class _InstanceNorm(nn.Module):
    """PyTorch's own drops the channels-last layout, and its GroupNorm is slow in it."""

    def forward(self, maps: Tensor) -> Tensor:
        centred = maps.float() - maps.mean(dim=(2, 3), keepdim=True, dtype=torch.float32)
        variance = centred.square().mean(dim=(2, 3), keepdim=True)
        return (centred * (variance + 1e-5).rsqrt()).to(maps.dtype)


def with_style(maps: Tensor, style: Tensor) -> Tensor:
    planes = style.to(maps.dtype)[:, :, None, None].expand(-1, -1, *maps.shape[2:])
    return torch.cat([maps, planes], dim=1).contiguous(memory_format=torch.channels_last)


class Residual(nn.Sequential):
    def __init__(self, channels: int) -> None:
        first, second = ([_conv(channels, channels, 3), _InstanceNorm()] for _ in range(2))
        super().__init__(*first, nn.ReLU(inplace=True), *second)

    def forward(self, maps: Tensor) -> Tensor:
        return maps + super().forward(maps)


def content_encoder(width: int, blocks: int) -> nn.Module:
    """(N, 3, H, W) to (N, 4 * width, H / 4, W / 4), up to the block that the domains share."""
    layers = [_conv(3, width, 7), nn.LeakyReLU(inplace=True)]
    for inputs, outputs in pairwise([width, 2 * width, 4 * width]):
        layers += [_conv(inputs, outputs, 3, 2), _InstanceNorm(), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, *(Residual(4 * width) for _ in range(blocks)))


class _PooledResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.LeakyReLU(0.2),
            _conv(inputs, inputs, 3),
            nn.LeakyReLU(0.2),
            _conv(inputs, outputs, 3),
        )
        self.shortcut = nn.Conv2d(inputs, outputs, 1)

    def forward(self, maps: Tensor) -> Tensor:
        return F.avg_pool2d(self.body(maps), 2) + self.shortcut(F.avg_pool2d(maps, 2))


def style_encoder(width: int) -> nn.Module:
    """(N, 3, H, W) to (N, 2 * STYLE_SIZE): the means, then the log-variances."""
    return nn.Sequential(
        _conv(3, width, 4, 2),
        *(_PooledResidual(step * width, (step + 1) * width) for step in (1, 2, 3)),
        nn.LeakyReLU(0.2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(4 * width, 2 * STYLE_SIZE),
    )


def styling_blocks(width: int, blocks: int) -> nn.Module:
    """The residual blocks that mix a style into content that has it appended."""
    return nn.Sequential(*(Residual(4 * width + STYLE_SIZE) for _ in range(blocks)))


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


def _strided_stack(channels: list[int], size: int) -> list[nn.Module]:
    convs = (nn.Conv2d(*pair, size, 2, (size - 1) // 2) for pair in pairwise(channels))
    return [layer for conv in convs for layer in (conv, nn.LeakyReLU(0.2, inplace=True))]


class ImageDiscriminator(nn.Module):
    """Patch logits at three scales, each half of the one before."""

    def __init__(self, width: int) -> None:
        super().__init__()
        channels = [3, width, 2 * width, 4 * width, 8 * width]
        self.scales = nn.ModuleList(
            nn.Sequential(*_strided_stack(channels, 4), nn.Conv2d(channels[-1], 1, 1))
            for _ in range(3)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        return [net(F.avg_pool2d(images, 2**i)).float() for i, net in enumerate(self.scales)]


class ContentDiscriminator(nn.Sequential):
    """One logit an image. It pools globally, so unlike DRIT's it takes any size."""

    lr_factor = 0.4

    def __init__(self, width: int) -> None:
        pool = [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
        head = [nn.Linear(4 * width, 4 * width), nn.LeakyReLU(0.2), nn.Linear(4 * width, 1)]
        super().__init__(*_strided_stack([4 * width] * 4, 7), *pool, *head)

    def forward(self, content: Tensor) -> list[Tensor]:
        return [super().forward(content).float()]
