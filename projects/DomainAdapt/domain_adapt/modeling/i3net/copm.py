"""I³Net's Category-aware Object Pattern Matching (section 3.2).

COPM is this term together with PixelAdversarial.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from ...errors import require_choice
from ..baselines.adversarial import Reversal, domain_errors, image_discriminator
from ..detectors import Detector, require_dense
from ..terms import DOMAINS, TERM_REGISTRY, Step, Term


class ExactFusion(nn.Module):
    """Eq. 7 on the true tensor product, whose energy is the product of its factors' energies."""

    def forward(self, features: Tensor, scores: Tensor) -> Tensor:
        """(N, M, C) features and (N, M, P) scores to (N, M) attention."""
        return features.square().sum(dim=2) * scores.square().sum(dim=2)


class ProjectedFusion(nn.Module):
    """Eqs. 6 and 7 as printed: a random estimate of the same."""

    for_features: Tensor
    for_scores: Tensor

    def __init__(self, channels: int, scores: int, dimensions: int = 1024) -> None:
        super().__init__()
        bound = math.sqrt(3)  # unit variance
        for name, size in ("for_features", channels), ("for_scores", scores):
            self.register_buffer(name, torch.empty(size, dimensions).uniform_(-bound, bound))

    def forward(self, features: Tensor, scores: Tensor) -> Tensor:
        return ((features @ self.for_features) * (scores @ self.for_scores)).square().sum(dim=2)


class NoFusion(nn.Module):
    """Table 4's "COPM w/o C"."""

    def forward(self, features: Tensor, scores: Tensor) -> Tensor:
        return features.square().sum(dim=2)


def mse_distance(source: Tensor, target: Tensor) -> Tensor:
    """Eq. 8 as its authors released it, between two batches of unit-length maps (N, M)."""
    return math.sqrt(source.shape[1]) * F.mse_loss(source.mean(dim=0), target.mean(dim=0))


def euclidean_distance(source: Tensor, target: Tensor) -> Tensor:
    """Eq. 8 as printed, between the batches' mean maps."""
    return math.sqrt(source.shape[1]) * torch.dist(source.mean(dim=0), target.mean(dim=0))


def mmd_distance(source: Tensor, target: Tensor) -> Tensor:
    """Squared MMD under five Gaussian kernels, an octave apart around the mean squared distance."""
    maps = torch.cat([source, target])
    distances = (maps[:, None] - maps).square().sum(dim=2)
    typical = (distances.detach().sum() / (len(maps) * (len(maps) - 1))).clamp(min=1e-12)
    bandwidths = typical * torch.logspace(-2, 2, 5, base=2, device=maps.device)
    kernel = torch.exp(-distances[..., None] / bandwidths).mean(dim=2)
    n = len(source)
    return kernel[:n, :n].mean() + kernel[n:, n:].mean() - 2 * kernel[:n, n:].mean()


DISTANCES = {"mse": mse_distance, "euclidean": euclidean_distance, "mmd": mmd_distance}


@TERM_REGISTRY.register()
class PatternMatching(Term):
    """L_la: brings the two domains' class-aware attention maps together."""

    @configurable
    def __init__(self, *, in_feature: str, fusion: nn.Module, distance: str, weight: float) -> None:
        super().__init__()
        require_choice("ADAPT.PATTERN.DISTANCE", distance, [*DISTANCES, "adversarial"])
        self.in_feature = in_feature
        self.fusion = fusion
        self.distance = distance
        self.discriminator = image_discriminator(1, 64) if distance == "adversarial" else None
        self.weight = weight

    @classmethod
    def from_config(cls, cfg: CfgNode, detector: Detector) -> dict[str, Any]:
        options = cfg.ADAPT.PATTERN
        channels = detector.feature_shape(options.IN_FEATURE).channels
        scores = require_dense(detector).anchors_per_cell(options.IN_FEATURE) * (
            detector.num_classes + 1
        )
        fusions: dict[str, Callable[[], nn.Module]] = {
            "exact": ExactFusion,
            "projected": lambda: ProjectedFusion(channels, scores),
            "none": NoFusion,
        }
        require_choice("ADAPT.PATTERN.FUSION", options.FUSION, fusions)
        return {
            "in_feature": options.IN_FEATURE,
            "fusion": fusions[options.FUSION](),
            "distance": options.DISTANCE,
            "weight": options.WEIGHT,
        }

    def attention(self, step: Step, view: str) -> Tensor:
        """(N, H, W): each image's map, of unit length."""
        features = step.features(view, self.in_feature)
        scores = step.class_logits(view, self.in_feature).detach().softmax(dim=3).flatten(2)
        energy = self.fusion(features.flatten(2).mT.float(), scores)
        return F.normalize(energy, dim=1).unflatten(1, features.shape[2:])

    def forward(self, step: Step) -> dict[str, Tensor]:
        source, target = (self.attention(step, domain) for domain in DOMAINS)
        if self.discriminator is None:
            loss = DISTANCES[self.distance](source.flatten(1), target.flatten(1))
        else:
            scale = math.sqrt(source[0].numel())  # to entries near 1
            source, target = (
                Reversal()(step, self.discriminator, scale * maps[:, None])
                for maps in (source, target)
            )
            step.log_accuracy("pattern", source, target)
            errors = domain_errors(source, is_source=True), domain_errors(target, is_source=False)
            loss = torch.cat(errors).mean()
        return {"loss_pattern": self.weight * loss}
