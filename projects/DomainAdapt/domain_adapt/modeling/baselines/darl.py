"""Diversify and Match: the source, its shifted copies and the target are made to look alike."""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from ..detectors import Detector
from ..terms import ACCURACY, DOMAINS, TERM_REGISTRY, Step, Term
from ..translation.shifters import CONSTRAINTS
from .adversarial import Reversal, patch_discriminator

_SHIFTED = tuple(f"translated_{index}" for index in range(len(CONSTRAINTS)))


def multi_domain_loss(logits: Tensor) -> Tensor:
    """The mean cross-entropy of (D, N, D, H, W) logits: a batch for each of the D domains."""
    return -F.log_softmax(logits, dim=2).diagonal(dim1=0, dim2=2).mean()


@TERM_REGISTRY.register()
class MultiDomainAdversarial(Term):
    """One discriminator names each patch's domain. The shifted copies also teach the detector."""

    views = (*DOMAINS, *_SHIFTED)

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
        image = cfg.ADAPT.IMAGE
        channels = detector.feature_shape(image.IN_FEATURE).channels
        return {
            "in_feature": image.IN_FEATURE,
            "discriminator": patch_discriminator(channels, 2 * image.WIDTH, len(cls.views)),
            "reversal": Reversal(image.REVERSAL, cfg.ADAPT.RAMP),
            "weight": cfg.ADAPT.DARL.WEIGHT,
        }

    def forward(self, step: Step) -> dict[str, Tensor]:
        maps = torch.cat([step.features(view, self.in_feature) for view in self.views])
        logits = self.reversal(step, self.discriminator, maps).unflatten(0, (len(self.views), -1))
        named = logits == logits.amax(dim=2, keepdim=True)
        step.log(f"{ACCURACY}domains", named.diagonal(dim1=0, dim2=2).float().mean())
        return {
            "loss_domains_adv": self.weight * multi_domain_loss(logits),
            "loss_shifted": torch.stack([step.detection_loss(view) for view in _SHIFTED]).sum(),
        }
