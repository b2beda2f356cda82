"""Domain discriminators behind a gradient reversal: the pixel-level D_l and the image-level D_g."""

from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from ..detectors import Detector
from ..terms import DOMAINS, TERM_REGISTRY, Step, Term


class _ReverseGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor) -> Tensor:
        return features.view_as(features)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return -grad


def discriminate(step: Step, discriminator: nn.Module, features: Tensor) -> Tensor:
    """Logits for "this is the source", which the features learn to make wrong."""
    with step.detector.fast_math():
        return discriminator(_ReverseGradient.apply(features)).float()


def least_squares_loss(source_logits: Tensor, target_logits: Tensor) -> Tensor:
    """L_adv: each domain's mean squared error of the sigmoid, added."""
    return (1 - source_logits.sigmoid()).square().mean() + target_logits.sigmoid().square().mean()


def domain_errors(logits: Tensor, *, is_source: bool, gamma: float = 0.0) -> Tensor:
    """Each logit's cross-entropy, as in Eq. 5. With gamma, SWDA's focal form of it."""
    margin = logits if is_source else -logits
    return -F.logsigmoid(margin) * (gamma * F.logsigmoid(-margin)).exp()


def pixel_discriminator(channels: int, width: int) -> nn.Module:
    """(N, C, H, W) to (N, 1, H, W)."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([channels, width, width // 2, 1]):
        conv = nn.Conv2d(inputs, outputs, 1, bias=False)
        nn.init.normal_(conv.weight, std=0.01)
        layers += [conv, nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1])


class _BatchNorm(nn.BatchNorm2d):
    def forward(self, maps: Tensor) -> Tensor:
        # One small image can shrink to one value a channel, which has no spread to divide by.
        return super().forward(maps) if maps[:, 0].numel() > 1 else maps


def image_discriminator(channels: int, width: int) -> nn.Module:
    """(N, C, H, W) to (N,). It is called on one domain at a time, and never in evaluation."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([channels, width, width // 2, width // 2]):
        layers += [
            nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False),
            _BatchNorm(outputs, track_running_stats=False),
            nn.ReLU(inplace=True),
            nn.Dropout(0.5),
        ]
    pool = [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, *pool, nn.Linear(width // 2, 1), nn.Flatten(0))


@TERM_REGISTRY.register()
class PixelAdversarial(Term):
    """D_l: the second half of I³Net's COPM, and SWDA's strong local alignment."""

    @configurable
    def __init__(self, *, in_feature: str, discriminator: nn.Module, weight: float) -> None:
        super().__init__()
        self.in_feature = in_feature
        self.discriminator = discriminator
        self.weight = weight

    @classmethod
    def from_config(cls, cfg: CfgNode, detector: Detector) -> dict[str, Any]:
        options = cfg.ADAPT.PIXEL
        channels = detector.feature_shape(options.IN_FEATURE).channels
        return {
            "in_feature": options.IN_FEATURE,
            "discriminator": pixel_discriminator(channels, options.WIDTH),
            "weight": options.WEIGHT,
        }

    def forward(self, step: Step) -> dict[str, Tensor]:
        source, target = (
            discriminate(step, self.discriminator, step.features(domain, self.in_feature))
            for domain in DOMAINS
        )
        return {"loss_pixel_adv": self.weight * least_squares_loss(source, target)}


@TERM_REGISTRY.register()
class ImageAdversarial(Term):
    """D_g: DANN on its own, and SWDA's weak global alignment when the loss is focal."""

    @configurable
    def __init__(
        self,
        *,
        in_feature: str,
        discriminator: nn.Module,
        source_weight: float,
        target_weight: float,
        gamma: float,
    ) -> None:
        super().__init__()
        self.in_feature = in_feature
        self.discriminator = discriminator
        self.source_weight = source_weight
        self.target_weight = target_weight
        self.gamma = gamma

    @classmethod
    def from_config(cls, cfg: CfgNode, detector: Detector) -> dict[str, Any]:
        options = cfg.ADAPT.IMAGE
        channels = detector.feature_shape(options.IN_FEATURE).channels
        return {
            "in_feature": options.IN_FEATURE,
            "discriminator": image_discriminator(channels, options.WIDTH),
            "source_weight": options.SOURCE_WEIGHT,
            "target_weight": options.TARGET_WEIGHT,
            "gamma": options.FOCAL_GAMMA,
        }

    def forward(self, step: Step, image_weights: Tensor | float = 1.0) -> dict[str, Tensor]:
        """`image_weights` are w in Eq. 5, one a target image."""
        source, target = (
            domain_errors(
                discriminate(step, self.discriminator, step.features(domain, self.in_feature)),
                is_source=domain == "source",
                gamma=self.gamma,
            )
            for domain in DOMAINS
        )
        weighted = image_weights * target
        loss = self.source_weight * source.mean() + self.target_weight * weighted.mean()
        return {"loss_image_adv": loss}
