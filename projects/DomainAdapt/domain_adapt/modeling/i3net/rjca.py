"""I³Net's Regularized Joint Category Alignment (section 3.3)."""

import math
from itertools import combinations
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from ...errors import require_choice
from ..detectors import Detector, require_dense
from ..ranks import sum_over_ranks
from ..terms import DOMAINS, TERM_REGISTRY, Step, Term


class ClassMeans(NamedTuple):
    values: Tensor  # (K, C), zero for an absent class
    present: Tensor  # (K,)


def class_means(values: Tensor, classes: Tensor, num_classes: int) -> ClassMeans:
    """Eqs. 9 and 10, over pixels' values (P, C) and classes (P,). Class K is the background."""
    members = (torch.arange(num_classes, device=classes.device)[:, None] == classes).to(
        values.dtype
    )
    sums, counts = sum_over_ranks(members @ values), sum_over_ranks(members.sum(dim=1))
    return ClassMeans(sums / counts.clamp(min=1)[:, None], counts > 0)


def batch_prototypes(features: Tensor, logits: Tensor) -> ClassMeans:
    """Mean features (N, C, H, W) by class. A pixel's class has the highest of all its anchors'
    logits (N, H * W, A, K + 1)."""
    classes = logits.detach().amax(dim=2).argmax(dim=2).flatten()
    return class_means(features.permute(0, 2, 3, 1).flatten(0, 2), classes, logits.shape[3] - 1)


def mean_predictions(logits: Tensor, temperature: float, anchors: str = "mean") -> ClassMeans:
    """(K, K + 1): the mean softened prediction of each class's pixels.

    A pixel's prediction is the `mean` of its anchors', or that of the `best` one, which is least
    like background. An object that few anchors match is background in the mean.
    """
    if anchors == "best":
        background = logits.detach().log_softmax(dim=3)[..., -1:]
        logits = logits.take_along_dim(background.argmin(dim=2, keepdim=True), dim=2)
    scores = (logits / temperature).softmax(dim=3).mean(dim=2).flatten(0, 1)
    return class_means(scores, scores.argmax(dim=1), logits.shape[3] - 1)


def _masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


def alignment_loss(source: ClassMeans, target: ClassMeans) -> Tensor:
    """Eq. 11 for one level. With d the root mean squared difference, it is the mean d² between a
    class's two prototypes, plus the mean max(0, 1 - d)⁴ between prototypes of different classes."""
    gaps = (source.values - target.values).square().mean(dim=1)
    compactness = _masked_mean(gaps, source.present & target.present)

    prototypes = torch.cat([source.values, target.values])
    present = torch.cat([source.present, target.present])
    classes = torch.arange(len(gaps), device=gaps.device).repeat(2)
    # Unlike a square root, cdist has a finite gradient at distance 0.
    distances = torch.cdist(prototypes, prototypes) / math.sqrt(prototypes.shape[1])
    rivals = (classes[:, None] != classes) & present[:, None] & present
    return compactness + _masked_mean(F.relu(1 - distances) ** 4, rivals)


def prediction_consistency_loss(first: ClassMeans, second: ClassMeans) -> Tensor:
    """Eq. 13 for two levels, averaged over entries and over the classes that both have."""
    p, q = first.values.clamp(min=1e-12), second.values.clamp(min=1e-12)
    half_symmetric_kl = ((p - q) * (p.log() - q.log())).mean(dim=1) / 2
    return _masked_mean(half_symmetric_kl, first.present & second.present)


class PrototypeBank(nn.Module):
    """One domain's global prototypes at one level."""

    prototypes: Tensor
    filled: Tensor

    def __init__(self, num_classes: int, channels: int, rho: float) -> None:
        super().__init__()
        self.rho = rho
        self.register_buffer("prototypes", torch.zeros(num_classes, channels))
        self.register_buffer("filled", torch.zeros(num_classes, dtype=torch.bool))

    def forward(self, batch: ClassMeans) -> ClassMeans:
        """Eq. 12. A prototype starts as its first batch mean; only the new part has a gradient."""
        moved = self.rho * self.prototypes + (1 - self.rho) * batch.values
        moved = moved.where(self.filled[:, None], batch.values)
        updated = moved.where(batch.present[:, None], self.prototypes)
        filled = self.filled | batch.present

        finite = updated.isfinite().all()  # one bad batch must not spoil all later steps
        self.prototypes = updated.detach().where(finite, self.prototypes)
        self.filled = filled.where(finite, self.filled)
        return ClassMeans(updated, filled)


@TERM_REGISTRY.register()
class RJCA(Term):
    """Aligns class prototypes at several levels, and makes those levels agree on the target."""

    @configurable
    def __init__(
        self,
        *,
        levels: list[str],
        channels: dict[str, int],
        num_classes: int,
        weight: float,
        rho: float,
        gamma: float,
        temperature: float,
        anchors: str,
        detach_source: bool,
        start: float,
    ) -> None:
        """`levels` are made to agree; `channels` has the widths of those with prototypes."""
        super().__init__()
        self.levels = levels
        self.aligned_levels = list(channels)
        self.banks = nn.ModuleDict(
            {
                f"{domain}_{level}": PrototypeBank(num_classes, width, rho)
                for level, width in channels.items()
                for domain in DOMAINS
            }
        )
        self.weight = weight
        self.gamma = gamma
        self.temperature = temperature
        self.anchors = anchors
        self.detach_source = detach_source
        self.start = start

    @classmethod
    def from_config(cls, cfg: CfgNode, detector: Detector) -> dict[str, Any]:
        options = cfg.ADAPT.RJCA
        for level in options.IN_FEATURES:
            require_dense(detector).anchors_per_cell(
                level
            )  # refuses a map with no head before training starts
        require_choice("ADAPT.RJCA.ANCHORS", options.ANCHORS, ["mean", "best"])
        aligned = options.IN_FEATURES if options.JOINT else options.IN_FEATURES[:1]
        return {
            "levels": options.IN_FEATURES,
            "channels": {level: detector.feature_shape(level).channels for level in aligned},
            "num_classes": detector.num_classes,
            "weight": options.WEIGHT,
            "rho": options.RHO,
            "gamma": options.GAMMA,
            "temperature": options.TEMPERATURE,
            "anchors": options.ANCHORS,
            "detach_source": options.DETACH_SOURCE,
            "start": cfg.ADAPT.START,
        }

    def _prototypes(self, step: Step, domain: str, level: str) -> ClassMeans:
        features, logits = step.features(domain, level).float(), step.class_logits(domain, level)
        if domain == "source" and self.detach_source:
            features = features.detach()
        prototypes = self.banks[f"{domain}_{level}"](batch_prototypes(features, logits))
        step.log(f"rjca/filled_{domain}_{level}", prototypes.present.sum())
        return prototypes

    def forward(self, step: Step) -> dict[str, Tensor]:
        if step.progress < self.start:
            return {}
        alignments = [
            alignment_loss(*(self._prototypes(step, domain, level) for domain in DOMAINS))
            for level in self.aligned_levels
        ]
        losses = {"loss_prototypes": self.weight * torch.stack(alignments).sum()}
        if self.gamma and len(self.levels) > 1:
            predictions = [
                mean_predictions(step.class_logits("target", level), self.temperature, self.anchors)
                for level in self.levels
            ]
            gaps = [prediction_consistency_loss(*pair) for pair in combinations(predictions, 2)]
            losses["loss_consistency"] = self.weight * self.gamma * torch.stack(gaps).sum()
        return losses
