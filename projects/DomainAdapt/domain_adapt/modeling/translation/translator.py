"""What every translator has: for each domain, an encoder and a generator. Images are in [-1, 1]."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..terms import DOMAINS
from .networks import (
    STYLE_SIZE,
    Decoder,
    InstanceNorm,
    PixelNorm,
    Residual,
    content_encoder,
    style_encoder,
    styling_blocks,
    with_style,
)
from .retouching import Palette, Retoucher, color_moments, standardized


@dataclass
class Content:
    """What the domains share. Style is what each has of its own."""

    maps: Tensor
    image: Tensor  # what the maps were made from
    instances: Tensor | None = None  # (M, 5), where there are any
    patches: Tensor | None = None  # their own content maps


class Style(NamedTuple):
    code: Tensor  # (N, 8)
    colors: Tensor  # (N, 2, 3): `color_moments` to draw in, which only REAL_COLORS heeds


def for_each_domain(build: Callable[..., nn.Module], *arguments: Any) -> Any:
    return nn.ModuleDict({domain: build(*arguments) for domain in DOMAINS})


class Translator(nn.Module):
    """DRIT's E^c, E^s and G. The other papers' networks leave out or replace some part."""

    has_styles: ClassVar = True
    shares_blocks: ClassVar = True  # the domains have the same last and first residual blocks
    has_noise: ClassVar = True  # in the content, while it trains
    max_instances = 0  # an image, that `encode` looks at

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        options = cfg.MODEL.DUNIT
        width, blocks = options.WIDTH, options.BLOCKS + (not self.shares_blocks)
        self.retouch: bool = options.RETOUCH
        self.real_colors: bool = options.REAL_COLORS and self.retouch and self.has_styles
        self.norm = PixelNorm if self.retouch else InstanceNorm
        self.content_encoders = for_each_domain(content_encoder, width, blocks, self.norm)
        if self.has_styles:
            self.style_encoders = for_each_domain(style_encoder, width)
        self.shared_encoding, self.shared_decoding = (
            Residual(4 * width, self.norm) if self.shares_blocks else nn.Identity()
            for _ in range(2)
        )
        self.stylers = for_each_domain(self._styler, width, blocks)
        self.decoders = for_each_domain(Retoucher if self.retouch else Decoder, width)
        if self.retouch:
            self.palettes = for_each_domain(Palette, self.real_colors)

    def _styler(self, width: int, blocks: int) -> nn.Module:
        return styling_blocks(width, blocks, self.norm)

    def observe(self, colors: Tensor, domain: str) -> None:
        """Takes note of the `color_moments` of real images."""
        if self.retouch:
            self.palettes[domain].observe(colors)

    def encode(
        self,
        images: Tensor,
        domain: str,
        boxes: list[Tensor] | None = None,
        colors: Tensor | None = None,
    ) -> Content:
        """The sides of `images` are multiples of 4.

        Args:
            boxes: each image's objects, for a translator that looks at them.
            colors: for crops, the `color_moments` of their whole images.
        """
        if self.retouch:
            images = standardized(images, color_moments(images) if colors is None else colors)
        maps = self.shared_encoding(self.content_encoders[domain](images))
        return Content(self._noisy(maps), images)

    def _noisy(self, maps: Tensor) -> Tensor:
        noisy = self.has_noise and self.training and not self.retouch
        return maps + torch.randn_like(maps) if noisy else maps

    def encode_style(self, images: Tensor, domain: str, colors: Tensor) -> tuple[Tensor, Tensor]:
        """The code's mean and log-variance, each (N, 8)."""
        if not self.has_styles:
            return (images.new_zeros(len(images), STYLE_SIZE),) * 2
        if self.retouch:
            images = standardized(images, self._palette(colors, domain))
        return self.style_encoders[domain](images).float().chunk(2, dim=1)

    def _palette(self, colors: Tensor, domain: str) -> Tensor:
        return colors if self.real_colors else self.palettes[domain].moments

    def random_style(self, rng: np.random.Generator, domain: str) -> Style:
        code = torch.from_numpy(rng.standard_normal((1, STYLE_SIZE), dtype=np.float32))
        code = code.to(next(self.parameters()).device) * self.has_styles
        colors = self.palettes[domain].draw(rng) if self.real_colors else code.new_zeros(2, 3)
        return Style(code, colors[None])

    def generate(self, contents: list[Content], styles: list[Style], domain: str) -> list[Tensor]:
        """Each content in the style beside it. They run as one batch, and a content that is given
        twice passes the shared block once."""
        distinct = {id(content.maps): content.maps for content in contents}
        decoded = self.shared_decoding(torch.cat(list(distinct.values())))
        shared = dict(zip(distinct, decoded.chunk(len(distinct)), strict=True))
        code, colors = map(torch.cat, zip(*styles, strict=True))
        maps = torch.cat([shared[id(content.maps)] for content in contents])
        maps, code = self._stylize(maps, code, contents, domain)
        if self.retouch:
            neutral = self.decoders[domain](maps, code, torch.cat([own.image for own in contents]))
            images = Palette.apply_to(neutral, self._palette(colors, domain))
        else:
            images = self.decoders[domain](maps, code)
        return list(images.chunk(len(contents)))

    def _stylize(
        self, maps: Tensor, code: Tensor, contents: list[Content], domain: str
    ) -> tuple[Tensor, Tensor]:
        """The styled maps, and the code that the decoder sees."""
        return self.stylers[domain](with_style(maps, code)), code
