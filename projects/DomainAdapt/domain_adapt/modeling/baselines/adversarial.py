"""Domain discriminators behind a gradient reversal: the pixel-level D_l and the image-level D_g."""

from dataclasses import dataclass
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
    def forward(ctx: Any, features: Tensor, strength: float) -> Tensor:
        ctx.strength = strength
        return features.view_as(features)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return -ctx.strength * grad, None


@dataclass(frozen=True)
class Reversal:
    """Gradient reversal. An untrained discriminator's gradient is noise, so it can grow from 0 over
    the first `ramp` of a stage."""

    strength: float = 1.0
    ramp: float = 0.0

    def __call__(self, step: Step, discriminator: nn.Module, features: Tensor) -> Tensor:
        """The discriminator's logits, which the features learn to make wrong."""
        grown = min(1.0, step.progress / self.ramp) if self.ramp else 1.0
        with step.detector.fast_math():
            return discriminator(_ReverseGradient.apply(features, grown * self.strength)).float()


def domain_maps(step: Step, name: str) -> list[Tensor]:
    return [step.features(domain, name) for domain in DOMAINS]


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
    """(N, C, H, W) to (N,). It is never called in evaluation."""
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


def patch_discriminator(channels: int, width: int, outputs: int = 1) -> nn.Module:
    """(N, C, H, W) to (N, outputs, H, W): that of Domain Adaptive Faster R-CNN and of DARL."""
    return nn.Sequential(nn.Conv2d(channels, width, 1), nn.ReLU(), nn.Conv2d(width, outputs, 1))


@TERM_REGISTRY.register()
class PixelAdversarial(Term):
    """D_l: the second half of I³Net's COPM, and SWDA's strong local alignment."""

    @configurable
    def __init__(
        self, *, in_feature: str, discriminator: nn.Module, reversal: Reversal, weight: float
    ) -> None:
        super().__init__()
        self.in_feature = in_feature
        self.discriminator = discriminator
        self.reversal = reversal
        self.weight = weight

    @classmethod
    def from_config(cls, cfg: CfgNode, detector: Detector) -> dict[str, Any]:
        options = cfg.ADAPT.PIXEL
        channels = detector.feature_shape(options.IN_FEATURE).channels
        return {
            "in_feature": options.IN_FEATURE,
            "discriminator": pixel_discriminator(channels, options.WIDTH),
            "reversal": Reversal(options.REVERSAL, cfg.ADAPT.RAMP),
            "weight": options.WEIGHT,
        }

    def logits(self, step: Step) -> list[Tensor]:
        """For "this is the source": (N, 1, H, W) a domain."""
        maps = domain_maps(step, self.in_feature)
        logits = [self.reversal(step, self.discriminator, own) for own in maps]
        step.log_accuracy("pixel", *logits)
        return logits

    def losses(self, logits: list[Tensor]) -> dict[str, Tensor]:
        return {"loss_pixel_adv": self.weight * least_squares_loss(*logits)}

    def forward(self, step: Step) -> dict[str, Tensor]:
        return self.losses(self.logits(step))


@TERM_REGISTRY.register()
class ImageAdversarial(Term):
    """D_g: DANN on its own, and SWDA's weak global alignment when the loss is focal."""

    @configurable
    def __init__(
        self,
        *,
        in_feature: str,
        discriminator: nn.Module,
        reversal: Reversal,
        joint_norm: bool,
        source_weight: float,
        target_weight: float,
        gamma: float,
    ) -> None:
        super().__init__()
        self.in_feature = in_feature
        self.discriminator = discriminator
        self.reversal = reversal
        self.joint_norm = joint_norm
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
            "reversal": Reversal(options.REVERSAL, cfg.ADAPT.RAMP),
            "joint_norm": options.JOINT_NORM,
            "source_weight": options.SOURCE_WEIGHT,
            "target_weight": options.TARGET_WEIGHT,
            "gamma": options.FOCAL_GAMMA,
        }

    def logits(self, step: Step, maps: list[Tensor], name: str = "image") -> list[Tensor]:
        """For "this is the source": (N,) for each domain's `maps`."""
        batches = [torch.cat(maps)] if self.joint_norm else maps
        together = torch.cat([self.reversal(step, self.discriminator, own) for own in batches])
        logits = list(together.split([len(own) for own in maps]))
        step.log_accuracy(name, *logits)
        return logits

    def loss(self, logits: list[Tensor], image_weights: Tensor | float = 1.0) -> Tensor:
        """`image_weights` are w in Eq. 5, one a target image."""
        source = domain_errors(logits[0], is_source=True, gamma=self.gamma)
        target = image_weights * domain_errors(logits[1], is_source=False, gamma=self.gamma)
        return self.source_weight * source.mean() + self.target_weight * target.mean()

    def forward(self, step: Step, image_weights: Tensor | float = 1.0) -> dict[str, Tensor]:
        logits = self.logits(step, domain_maps(step, self.in_feature))
        return {"loss_image_adv": self.loss(logits, image_weights)}
