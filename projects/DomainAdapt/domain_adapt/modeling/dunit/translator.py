"""The encoders and generators: all that translating needs. Images are in [-1, 1]."""

from dataclasses import dataclass
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from ..terms.base import DOMAINS
from . import instances as instance_ops
from .networks import (
    STRIDE,
    Decoder,
    Residual,
    content_encoder,
    style_encoder,
    styling_blocks,
    with_style,
)


@dataclass
class Content:
    """What the domains share. Style is what each has of its own."""

    maps: Tensor
    instances: Tensor | None = None  # (M, 5), where there are any
    patches: Tensor | None = None  # their own content maps


class Translator(nn.Module):
    """E^c, E^s and G for each domain, and E^ci. With `max_instances` 0 it is plain DRIT."""

    @configurable
    def __init__(self, *, width: int, blocks: int, max_instances: int, crop_size: int) -> None:
        super().__init__()
        self.max_instances = max_instances
        self.crop_size = crop_size
        self.content_encoders = nn.ModuleDict({d: content_encoder(width, blocks) for d in DOMAINS})
        self.style_encoders = nn.ModuleDict({d: style_encoder(width) for d in DOMAINS})
        self.shared_encoding = Residual(4 * width)
        self.shared_decoding = Residual(4 * width)
        self.stylers = nn.ModuleDict({d: styling_blocks(width, blocks) for d in DOMAINS})
        self.decoders = nn.ModuleDict({d: Decoder(width) for d in DOMAINS})
        if max_instances:
            self.instance_encoder = content_encoder(width, blocks + 1)
            self.instance_stylers = nn.ModuleDict(
                {d: styling_blocks(width, blocks) for d in DOMAINS}
            )

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        options = cfg.MODEL.DUNIT
        return {
            "width": options.WIDTH,
            "blocks": options.BLOCKS,
            "max_instances": options.MAX_INSTANCES,
            "crop_size": options.CROP_SIZE,
        }

    def encode(self, images: Tensor, domain: str, boxes: list[Tensor] | None = None) -> Content:
        """The sides of `images` are multiples of 4."""
        maps = self._noisy(self.shared_encoding(self.content_encoders[domain](images)))
        if boxes is None or not self.max_instances:
            return Content(maps)
        instances = instance_ops.choose_instances(boxes, self.max_instances, STRIDE)
        if not len(instances):
            return Content(maps)
        crops = instance_ops.crop(images, instances, self.crop_size)
        return Content(maps, instances, self._noisy(self.instance_encoder(crops)))

    def _noisy(self, maps: Tensor) -> Tensor:
        return maps + torch.randn_like(maps) if self.training else maps

    def encode_style(self, images: Tensor, domain: str) -> tuple[Tensor, Tensor]:
        """The mean and the log-variance, each (N, 8)."""
        return self.style_encoders[domain](images).float().chunk(2, dim=1)

    def generate(self, content: Content, style: Tensor, domain: str) -> Tensor:
        maps = self.stylers[domain](with_style(self.shared_decoding(content.maps), style))
        if content.instances is not None and content.patches is not None:
            styles = style[content.instances[:, 0].long()]
            patches = self.instance_stylers[domain](with_style(content.patches, styles))
            maps = instance_ops.paste(maps, patches, content.instances, STRIDE)
        return self.decoders[domain](maps, style)
