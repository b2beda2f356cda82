"""Style consistency: an image and its restyled copy give the detector's head the same features."""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor

from ..detectors import Detector
from ..terms import TERM_REGISTRY, Step, Term


def feature_consistency_loss(plain: list[Tensor], restyled: list[Tensor]) -> Tensor:
    """The mean squared difference between two images' maps, as a mean over the levels."""
    pairs = zip(plain, restyled, strict=True)
    return torch.stack([F.mse_loss(own.float(), other.float()) for own, other in pairs]).mean()


@TERM_REGISTRY.register()
class StyleConsistency(Term):
    """The restyled copy also teaches the detector."""

    views = ("source", "translated_0")

    @configurable
    def __init__(self, *, levels: list[str], weight: float) -> None:
        super().__init__()
        self.levels = levels
        self.weight = weight

    @classmethod
    def from_config(cls, cfg: CfgNode, detector: Detector) -> dict[str, Any]:
        maps = detector.model.backbone.output_shape()
        return {"levels": getattr(detector, "levels", list(maps)), "weight": cfg.ADAPT.DAOD.WEIGHT}

    def forward(self, step: Step) -> dict[str, Tensor]:
        maps = ([step.features(view, level) for level in self.levels] for view in self.views)
        return {
            "loss_consistency": self.weight * feature_consistency_loss(*maps),
            "loss_restyled": step.detection_loss(self.views[1]),
        }
