"""I³Net's Dynamic and Class-Balanced Reweighting (section 3.1)."""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from ...ops.boxes import pad_batch
from ...ops.partial_labels import labelled_classes
from ..baselines.adversarial import ImageAdversarial
from ..detectors import Detector
from ..ranks import sum_over_ranks
from ..terms import TERM_REGISTRY, Step, Term


def multi_label_loss(
    logits: Tensor, classes: list[Tensor], labelled: Tensor | None = None
) -> Tensor:
    """Eq. 1, as a mean over (N, K) logits. `classes` holds the class of each box, by image.
    A class that an image was not `labelled` for (N, K) is not known to be absent."""
    shifted = pad_batch([image_classes + 1 for image_classes in classes]).to(logits.device)
    present = logits.new_zeros(len(logits), 1 + logits.shape[1]).scatter_(1, shifted, 1.0)
    known = None if labelled is None else present[:, 1:].maximum(labelled)
    return F.binary_cross_entropy_with_logits(logits, present[:, 1:], known)


def image_weights(scores: Tensor, counts: Tensor, tau: float, theta: float) -> Tensor:
    """Eqs. 2 to 4: (N,) weights from multi-label scores (N, K) and images a top class (K,)."""
    confident = scores > tau
    dynamic = 1 + (scores * confident).sum(dim=1) / confident.sum(dim=1).clamp(min=1)
    balanced = torch.exp(1 - counts[scores.argmax(dim=1)] / counts.sum().clamp(min=1))
    return theta * dynamic + (1 - theta) * balanced


class ClassCounts(nn.Module):
    """N_t^k: target images by top class over the last whole pass, or the first pass so far."""

    finished: Tensor
    running: Tensor
    epoch: Tensor

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.register_buffer("finished", torch.zeros(num_classes))
        self.register_buffer("running", torch.zeros(num_classes))
        self.register_buffer("epoch", torch.tensor(0))

    def forward(self, top_classes: Tensor, epoch: int) -> Tensor:
        new_pass = self.epoch != epoch
        classes = torch.arange(len(self.running), device=top_classes.device)
        batch = sum_over_ranks((top_classes[:, None] == classes).sum(dim=0))
        self.finished = self.running.where(new_pass, self.finished)
        self.running = self.running * ~new_pass + batch
        self.epoch.fill_(epoch)
        return self.finished.where(self.finished.any(), self.running)


@TERM_REGISTRY.register()
class DCBR(Term):
    """D_g, with more weight on the target images that are easy or of a rare class."""

    @configurable
    def __init__(
        self,
        *,
        adversary: ImageAdversarial,
        classifier: nn.Linear,
        tau: float,
        theta: float,
        start: float,
        freeze_classifier: bool,
    ) -> None:
        super().__init__()
        self.adversary = adversary
        self.classifier = classifier  # F_mlc
        self.counts = ClassCounts(classifier.out_features)
        self.tau = tau
        self.theta = theta
        self.start = start
        self.freeze_classifier = freeze_classifier

    @classmethod
    def from_config(cls, cfg: CfgNode, detector: Detector) -> dict[str, Any]:
        channels = detector.feature_shape(cfg.ADAPT.IMAGE.IN_FEATURE).channels
        return {
            "adversary": ImageAdversarial(cfg, detector),
            "classifier": nn.Linear(channels, detector.num_classes),
            "tau": cfg.ADAPT.DCBR.TAU,
            "theta": cfg.ADAPT.DCBR.THETA,
            "start": cfg.ADAPT.START,
            "freeze_classifier": cfg.ADAPT.DCBR.FREEZE_CLASSIFIER,
        }

    def _classify(self, step: Step, domain: str) -> Tensor:
        features = step.features(domain, self.adversary.in_feature)
        return self.classifier(features.mean(dim=(2, 3), dtype=torch.float32))

    def forward(self, step: Step) -> dict[str, Tensor]:
        started = step.progress >= self.start
        losses = {}
        if not (started and self.freeze_classifier):
            classes = [record["instances"].gt_classes for record in step.records["source"]]
            logits = self._classify(step, "source")
            labelled = labelled_classes(step.records["source"], logits.device)
            losses["loss_multi_label"] = multi_label_loss(logits, classes, labelled)

        scores = self._classify(step, "target").detach().sigmoid()
        counts = self.counts(scores.argmax(dim=1), step.records["target"][0]["epoch"])
        if not started:
            return losses | self.adversary(step)
        weights = image_weights(scores, counts, self.tau, self.theta)
        step.log("dcbr/weight_min", weights.min())
        step.log("dcbr/weight_max", weights.max())
        return losses | self.adversary(step, weights)
