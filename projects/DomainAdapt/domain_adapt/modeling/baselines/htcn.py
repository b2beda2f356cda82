"""HTCN without its instance-level part, as the I³Net paper runs it on a one-stage detector."""

import math
from typing import Any

import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor

from ...config.io import derive
from ..detectors import Detector
from ..terms import TERM_REGISTRY, Step, Term
from .adversarial import ImageAdversarial, PixelAdversarial, domain_maps


def uncertainty(logits: Tensor) -> Tensor:
    """The entropy of a discriminator's answer, from 0 to 1. It passes no gradient."""
    logits = logits.detach()
    return F.binary_cross_entropy_with_logits(
        logits, logits.sigmoid(), reduction="none"
    ) / math.log(2)


def with_local_masks(maps: Tensor, pixel_logits: Tensor) -> Tensor:
    """Weighs up the places whose domain is plain to see: maps times 2 - H."""
    masks = F.adaptive_avg_pool2d(2 - uncertainty(pixel_logits), (maps.shape[2], maps.shape[3]))
    return maps * masks.to(maps.dtype)


def with_image_weights(maps: Tensor, image_logits: Tensor) -> Tensor:
    """Weighs up the images that could be of either domain: maps times 1 + H."""
    return maps * (1 + uncertainty(image_logits)).to(maps.dtype)[:, None, None, None]


@TERM_REGISTRY.register()
class HTCN(Term):
    """Three discriminators, each of which weighs the maps that the next one sees. In the paper the
    detector sees the weighted maps too; here it stays an ordinary one."""

    @configurable
    def __init__(
        self, *, pixel: PixelAdversarial, middle: ImageAdversarial, image: ImageAdversarial
    ) -> None:
        super().__init__()
        self.pixel = pixel
        self.middle = middle
        self.image = image

    @classmethod
    def from_config(cls, cfg: CfgNode, detector: Detector) -> dict[str, Any]:
        options = cfg.ADAPT.HTCN
        last = {"ADAPT.IMAGE.IN_FEATURE": options.IN_FEATURE}
        middle = {
            "ADAPT.IMAGE.SOURCE_WEIGHT": options.MIDDLE_WEIGHT,
            "ADAPT.IMAGE.TARGET_WEIGHT": options.MIDDLE_WEIGHT,
            "ADAPT.IMAGE.FOCAL_GAMMA": 0.0,
        }
        return {
            "pixel": PixelAdversarial(cfg, detector),
            "middle": ImageAdversarial(derive(cfg, middle), detector),
            "image": ImageAdversarial(derive(cfg, last), detector),
        }

    def forward(self, step: Step) -> dict[str, Tensor]:
        pixels = self.pixel.logits(step)
        maps = domain_maps(step, self.middle.in_feature)
        middle = self.middle.logits(step, [*map(with_local_masks, maps, pixels)], "middle")
        maps = domain_maps(step, self.image.in_feature)
        images = self.image.logits(step, [*map(with_image_weights, maps, middle)])
        return self.pixel.losses(pixels) | {
            "loss_middle_adv": self.middle.loss(middle),
            "loss_image_adv": self.image.loss(images),
        }
