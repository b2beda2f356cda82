"""What judges images and contents. Each discriminator gives a list of logits."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any, Self

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..backbones.timm_models import create_feature_network, feature_maps
from .networks import PixelNorm


def _strided_stack(channels: list[int], size: int) -> list[nn.Module]:
    convs = (nn.Conv2d(*pair, size, 2, (size - 1) // 2) for pair in pairwise(channels))
    return [layer for conv in convs for layer in (conv, nn.LeakyReLU(0.2, inplace=True))]


class PatchDiscriminator(nn.Module):
    """One network for each of the maps that a judge sees of an image."""

    def __init__(self, scales: Iterable[nn.Module]) -> None:
        super().__init__()
        self.scales = nn.ModuleList(scales)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        return [network(level).float() for network, level in zip(self.scales, maps, strict=True)]


class PixelPyramid(nn.Module):
    """DRIT's judges see the image at three scales, each half of the one before."""

    def forward(self, images: Tensor) -> list[Tensor]:
        return [F.avg_pool2d(images, 2**level) for level in range(3)]

    def discriminator(self, width: int) -> PatchDiscriminator:
        channels = [3, width, 2 * width, 4 * width, 8 * width]
        return PatchDiscriminator(
            nn.Sequential(*_strided_stack(channels, 4), nn.Conv2d(channels[-1], 1, 1))
            for _ in range(3)
        )


class PretrainedPyramid(nn.Module):
    """Judges that see a frozen network's maps know textures from their first step, and so teach
    far sooner (Sauer et al., "Projected GANs Converge Faster", 2021)."""

    mean: Tensor
    spread: Tensor

    def __init__(self, network: Any, rgb: bool) -> None:
        super().__init__()
        self.network = network.requires_grad_(False).eval()
        self.rgb = rgb
        for name, key in ("mean", "mean"), ("spread", "std"):
            self.register_buffer(name, torch.tensor(network.pretrained_cfg[key])[:, None, None])

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, images: Tensor) -> list[Tensor]:
        rgb = (images if self.rgb else images.flip(1)) / 2 + 0.5
        pixels = (rgb - self.mean) / self.spread
        return [4 * F.avg_pool2d(images, 4), *map(PixelNorm(), feature_maps(self.network, pixels))]

    def discriminator(self, width: int) -> PatchDiscriminator:
        hidden = 2 * width
        return PatchDiscriminator(
            nn.Sequential(
                nn.Conv2d(channels, hidden, 1),
                nn.LeakyReLU(0.2, inplace=True),
                *_strided_stack([hidden, hidden], 3),
                nn.Conv2d(hidden, 1, 1),
            )
            for channels in [3, *self.network.feature_info.channels()]
        )


def build_pyramid(cfg: CfgNode) -> PixelPyramid | PretrainedPyramid:
    if not (name := cfg.MODEL.DUNIT.CRITIC):
        return PixelPyramid()
    folder = cfg.MODEL.TIMM.FOLDER if name == cfg.MODEL.TIMM.NAME else None
    network = create_feature_network(name, pretrained=True, folder=folder, out_indices=(1, 2, 3))
    return PretrainedPyramid(network, cfg.INPUT.FORMAT == "RGB")


class ContentDiscriminator(nn.Sequential):
    """One logit an image. It pools globally, so unlike DRIT's it takes any size."""

    lr_factor = 0.4

    def __init__(self, width: int, kernel: int) -> None:
        pool = [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
        head = [nn.Linear(4 * width, 4 * width), nn.LeakyReLU(0.2), nn.Linear(4 * width, 1)]
        super().__init__(*_strided_stack([4 * width] * 4, kernel), *pool, *head)

    def forward(self, contents: list[Tensor]) -> list[Tensor]:
        return [super().forward(*contents).float()]
