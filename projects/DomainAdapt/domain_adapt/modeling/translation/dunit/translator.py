"""The encoders and generators: all that translating needs. Images are in [-1, 1]."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from ...terms import DOMAINS
from . import instances as instance_ops
from .networks import (
    STRIDE,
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


def _for_each_domain(build: Callable[..., nn.Module], *arguments: Any) -> Any:
    return nn.ModuleDict({domain: build(*arguments) for domain in DOMAINS})


class Translator(nn.Module):
    """E^c, E^s and G for each domain, and E^ci. With `max_instances` 0 it is plain DRIT."""

    @configurable
    def __init__(
        self,
        *,
        width: int,
        blocks: int,
        max_instances: int,
        crop_size: int,
        training_area: int,
        retouch: bool,
    ) -> None:
        super().__init__()
        self.max_instances = max_instances
        self.crop_size = crop_size
        self.training_area = training_area
        self.retouch = retouch
        norm = PixelNorm if retouch else InstanceNorm
        self.content_encoders = _for_each_domain(content_encoder, width, blocks, norm)
        self.style_encoders = _for_each_domain(style_encoder, width)
        self.shared_encoding = Residual(4 * width, norm)
        self.shared_decoding = Residual(4 * width, norm)
        self.stylers = _for_each_domain(styling_blocks, width, blocks, norm)
        self.decoders = _for_each_domain(Retoucher if retouch else Decoder, width)
        if retouch:
            self.palettes = _for_each_domain(Palette)
        if max_instances:
            self.instance_encoder = content_encoder(width, blocks + 1, norm)
            self.instance_stylers = _for_each_domain(styling_blocks, width, blocks, norm)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        options = cfg.MODEL.DUNIT
        return {
            "width": options.WIDTH,
            "blocks": options.BLOCKS,
            "max_instances": options.MAX_INSTANCES,
            "crop_size": options.CROP_SIZE,
            "training_area": math.prod(cfg.INPUT.TRAIN_SIZE or [cfg.INPUT.MAX_SIZE_TEST] * 2),
            "retouch": options.RETOUCH,
        }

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
            colors: for crops, the `color_moments` of their whole images.
        """
        if self.retouch:
            images = standardized(images, color_moments(images) if colors is None else colors)
        maps = self._noisy(self.shared_encoding(self.content_encoders[domain](images)))
        if boxes is None or not self.max_instances:
            return Content(maps, images)
        # A whole image gets as many instances for its area as a training crop does.
        most = round(self.max_instances * max(1, images[0, 0].numel() / self.training_area))
        instances = instance_ops.choose_instances(boxes, most, STRIDE).to(images.device)
        if not len(instances):
            return Content(maps, images)
        crops = instance_ops.crop(images, instances, self.crop_size)
        return Content(maps, images, instances, self._noisy(self.instance_encoder(crops)))

    def _noisy(self, maps: Tensor) -> Tensor:
        return maps + torch.randn_like(maps) if self.training and not self.retouch else maps

    def encode_style(self, images: Tensor, domain: str) -> tuple[Tensor, Tensor]:
        """The mean and the log-variance, each (N, 8)."""
        if self.retouch:
            images = standardized(images, self.palettes[domain].moments)
        return self.style_encoders[domain](images).float().chunk(2, dim=1)

    def generate(self, contents: list[Content], styles: list[Tensor], domain: str) -> list[Tensor]:
        """Each content in the style beside it. They run as one batch, and a content that is given
        twice passes the shared block once."""
        distinct = {id(content.maps): content.maps for content in contents}
        decoded = self.shared_decoding(torch.cat(list(distinct.values())))
        shared = dict(zip(distinct, decoded.chunk(len(distinct)), strict=True))
        style = torch.cat(styles)
        maps = torch.cat([shared[id(content.maps)] for content in contents])
        maps = self._with_instances(
            self.stylers[domain](with_style(maps, style)), contents, style, domain
        )
        if self.retouch:
            neutral = torch.cat([content.image for content in contents])
            images = self.palettes[domain].apply_to(self.decoders[domain](maps, style, neutral))
        else:
            images = self.decoders[domain](maps, style)
        return list(images.chunk(len(contents)))

    def _with_instances(
        self, maps: Tensor, contents: list[Content], style: Tensor, domain: str
    ) -> Tensor:
        rows, patches = [], []
        for position, content in enumerate(contents):
            if content.instances is not None and content.patches is not None:
                owners, boxes = content.instances.split([1, 4], dim=1)
                rows.append(torch.cat([owners + position * len(content.maps), boxes], dim=1))
                patches.append(content.patches)
        if not rows:
            return maps
        instances = torch.cat(rows)
        styled = with_style(torch.cat(patches), style[instances[:, 0].long()])
        return instance_ops.paste(maps, self.instance_stylers[domain](styled), instances, STRIDE)
