"""Domain Adaptive Faster R-CNN: discriminators on patches and on regions, which must agree."""

from typing import Any, cast

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from ...errors import InputError
from ..detectors import Detector, FasterRCNNDetector
from ..terms import DOMAINS, TERM_REGISTRY, Step, Term
from .adversarial import Reversal, domain_errors, domain_maps, patch_discriminator


def domain_loss(source: Tensor, target: Tensor) -> Tensor:
    """The mean cross-entropy over both domains' logits."""
    errors = domain_errors(source, is_source=True), domain_errors(target, is_source=False)
    return torch.cat([own.flatten() for own in errors]).mean()


def consistency_loss(patches: list[Tensor], regions: list[Tensor]) -> Tensor:
    """The mean gap between a region's score and its image's mean one, from each image's logits."""
    pairs = zip(patches, regions, strict=True)
    return torch.cat(
        [(image.sigmoid().mean() - own.sigmoid()).abs() for image, own in pairs]
    ).mean()


def _region_discriminator(channels: int, width: int) -> nn.Module:
    def layer(inputs: int) -> list[nn.Module]:
        return [nn.Linear(inputs, width), nn.ReLU(), nn.Dropout(0.5)]

    return nn.Sequential(*layer(channels), *layer(width), nn.Linear(width, 1), nn.Flatten(0))


@TERM_REGISTRY.register()
class DAF(Term):
    @configurable
    def __init__(
        self,
        *,
        in_feature: str,
        on_patches: nn.Module,
        on_regions: nn.Module,
        reversal: Reversal,
        regions: int,
        weight: float,
    ) -> None:
        super().__init__()
        self.in_feature = in_feature
        self.discriminator = nn.ModuleDict({"patches": on_patches, "regions": on_regions})
        self.reversal = reversal
        self.regions = regions
        self.weight = weight

    @classmethod
    def from_config(cls, cfg: CfgNode, detector: Detector) -> dict[str, Any]:
        if not isinstance(detector, FasterRCNNDetector):
            raise InputError("daf needs a Faster R-CNN. Choose another --method.")
        image = cfg.ADAPT.IMAGE
        channels = detector.feature_shape(image.IN_FEATURE).channels
        return {
            "in_feature": image.IN_FEATURE,
            "on_patches": patch_discriminator(channels, 2 * image.WIDTH),
            "on_regions": _region_discriminator(detector.region_channels, 4 * image.WIDTH),
            "reversal": Reversal(image.REVERSAL, cfg.ADAPT.RAMP),
            "regions": cfg.ADAPT.DAF.REGIONS,
            "weight": cfg.ADAPT.DAF.WEIGHT,
        }

    def _judge(self, step: Step, kind: str, inputs: list[Tensor]) -> Tensor:
        logits = [self.reversal(step, self.discriminator[kind], own) for own in inputs]
        step.log_accuracy(kind, *logits)
        return domain_loss(*logits)

    def forward(self, step: Step) -> dict[str, Tensor]:
        detector = cast(FasterRCNNDetector, step.detector)
        maps = domain_maps(step, self.in_feature)
        regions = [detector.region_features(step.outputs[view], self.regions) for view in DOMAINS]
        # The features learn to help the two agree, so this gradient is not reversed.
        patches = self.discriminator["patches"](torch.cat(maps).float())
        by_image = [self.discriminator["regions"](own) for domain in regions for own in domain]
        losses = {
            "loss_image_adv": self._judge(step, "patches", maps),
            "loss_instance_adv": self._judge(step, "regions", [*map(torch.cat, regions)]),
            "loss_consistency": consistency_loss(list(patches), by_image),
        }
        return {name: self.weight * loss for name, loss in losses.items()}
