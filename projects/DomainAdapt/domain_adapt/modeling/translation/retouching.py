"""A generator that changes its input instead of drawing from nothing, for runs of minutes.

DRIT spends its first thousands of steps learning to copy an image. This one starts as a match of
the domains' colours, with every object in place.
"""

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.utils import comm
from torch import Tensor, nn

from ..ranks import mean_over_ranks, sum_over_ranks
from .networks import STYLE_SIZE, conv

_FULL_SIZE_CHANNELS = 8
_REMEMBERED = 256
_LEAST_SPREAD = 0.02  # so that the noise of a blank image is not magnified


def _doubled(maps: Tensor) -> Tensor:
    """A learnt enlargement draws a chequerboard, which a strided discriminator cannot see."""
    return F.interpolate(maps, scale_factor=2, mode="bilinear")


def color_moments(images: Tensor) -> Tensor:
    """(N, 2, 3): each channel's mean and spread."""
    return torch.stack([images.mean(dim=(2, 3)), images.std(dim=(2, 3))], dim=1)


def standardized(images: Tensor, moments: Tensor) -> Tensor:
    mean, spread = moments[..., None, None].unbind(-4)
    return (images - mean) / (spread + _LEAST_SPREAD)


class Palette(nn.Module):
    """The mean of a domain's `color_moments` so far and, if it `remembers`, the latest of them."""

    moments: Tensor
    batches: Tensor
    latest: Tensor

    def __init__(self, remembers: bool) -> None:
        super().__init__()
        self.remembers = remembers
        self.register_buffer("moments", torch.zeros(2, 3))
        self.register_buffer("batches", torch.zeros(()))
        self.register_buffer("latest", torch.zeros(_REMEMBERED, 2, 3), persistent=remembers)

    def observe(self, moments: Tensor) -> None:
        self.batches = self.batches + 1
        self.moments = self.moments.lerp(mean_over_ranks(moments.mean(dim=0)), 1 / self.batches)
        if self.remembers:
            first = sum_over_ranks(moments[:1] * comm.is_main_process())
            self.latest = torch.cat([first, self.latest[:-1]])

    def draw(self, rng: np.random.Generator) -> Tensor:
        return self.latest[rng.integers(np.clip(int(self.batches), 1, _REMEMBERED))]

    @staticmethod
    def apply_to(neutral: Tensor, moments: Tensor) -> Tensor:
        """The inverse of `standardized`."""
        mean, spread = moments[..., None, None].unbind(-4)
        return neutral * (spread + _LEAST_SPREAD) + mean


class Retoucher(nn.Module):
    """From styled maps and a standardized image, to that image changed."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.from_maps = nn.Conv2d(4 * width + STYLE_SIZE, 2 * width, 1)
        self.from_image = conv(3 + 1, 2 * width, 4, 2)
        self.mix = nn.Sequential(
            nn.LeakyReLU(0.2),
            conv(2 * width, 2 * width, 3),
            nn.LeakyReLU(0.2, inplace=True),
            nn.Conv2d(2 * width, _FULL_SIZE_CHANNELS, 1),
        )
        self.from_pixels = nn.Conv2d(3, _FULL_SIZE_CHANNELS, 1)
        self.to_change = nn.Sequential(nn.LeakyReLU(0.2), conv(_FULL_SIZE_CHANNELS, 3, 3))
        self.to_tone = nn.Linear(STYLE_SIZE, 2 * 3, bias=False)
        with torch.no_grad():
            for parameter in *self.to_change.parameters(), self.to_tone.weight:
                parameter *= 0.1

    def _grain(self, like: Tensor) -> Tensor:
        """Noise to make texture from. Outside training it is always the same."""
        fixed = None if self.training else torch.Generator(like.device).manual_seed(0)
        shape = len(like) if self.training else 1, 1, like.shape[2] // 2, like.shape[3] // 2
        noise = torch.randn(shape, generator=fixed, device=like.device)
        return _doubled(noise).expand(len(like), -1, -1, -1)

    def forward(self, maps: Tensor, style: Tensor, neutral: Tensor) -> Tensor:
        grainy = torch.cat([neutral, self._grain(neutral)], dim=1)
        grainy = grainy.contiguous(memory_format=torch.channels_last)
        half_size = self.mix(_doubled(self.from_maps(maps)) + self.from_image(grainy))
        change = self.to_change(_doubled(half_size) + self.from_pixels(neutral))
        gain, offset = self.to_tone(style).float()[:, :, None, None].chunk(2, dim=1)
        return neutral * (1 + gain) + offset + change
