"""Weak self-training and adversarial background score regularisation, for one-stage detectors."""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ...ops.boxes import iou
from ..detectors import Detector, Outputs, require_dense
from ..terms import TERM_REGISTRY, Step, Term

_SUPPORT_IOU, _SUPPORT_SCORE = 0.5, 0.05
_HARD_PER_OBJECT = 3  # SSD's ratio, which both methods keep


def reliability(found: Tensor, classes: Tensor, boxes: Tensor, scores: Tensor) -> Tensor:
    """SRRS: over the anchors that support a detection, the mean of IoU times its class's score.

    Args:
        found, classes: an image's detections, (D, 4) and (D,).
        boxes, scores: its anchors' boxes (R, 4) and class scores (R, K + 1).
    """
    overlaps, own = iou(found[None], boxes)[0], scores.T[classes]
    supports = (overlaps >= _SUPPORT_IOU) & (own >= _SUPPORT_SCORE)
    return (overlaps * own).where(supports, 0).sum(dim=1) / supports.sum(dim=1).clamp(min=1)


def weak_self_training_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy over the positives, and over the easiest third of each image's hard negatives:
    the hardest are often objects with no label. `logits` are (N, R, K + 1), and `labels` (N, R)."""
    negative = labels == logits.shape[2] - 1
    positive = ~negative & (labels >= 0)
    errors = F.cross_entropy(logits.mT, labels, ignore_index=-1, reduction="none")
    hardest_first = (errors * negative).sort(dim=1, descending=True).values
    ranks = torch.arange(labels.shape[1], device=labels.device)
    positives = positive.sum(dim=1, keepdim=True)
    hard = _HARD_PER_OBJECT * positives
    weak = (hard - positives <= ranks) & (ranks < hard)
    return ((errors * positive).sum() + (hardest_first * weak).sum()) / positives.sum().clamp(min=1)


def background_score_loss(logits: Tensor, wanted: float, gamma: float) -> Tensor:
    """The focal cross-entropy between `wanted` and the background's score. From (M, K + 1) logits,
    it is a mean over the rows least like background, three for each that is called an object."""
    log_background = logits.log_softmax(dim=1)[:, -1]
    log_object = logits[:, :-1].logsumexp(dim=1) - logits.logsumexp(dim=1)
    errors = -wanted * log_background - (1 - wanted) * log_object
    errors = errors * (wanted - log_background.exp()).abs().pow(gamma)
    count = _HARD_PER_OBJECT * (logits.argmax(dim=1) < logits.shape[1] - 1).sum()
    chosen = torch.arange(len(logits), device=logits.device) < count
    return (errors[log_background.argsort()] * chosen).sum() / chosen.sum().clamp(min=1)


@TERM_REGISTRY.register()
class WeakSelfTraining(Term):
    """WST: the detector learns the classes of its own reliable detections, and not their boxes."""

    views = ("target",)

    @configurable
    def __init__(self, *, threshold: float, weight: float, start: float) -> None:
        super().__init__()
        self.threshold = threshold
        self.weight = weight
        self.start = start

    @classmethod
    def from_config(cls, cfg: CfgNode, detector: Detector) -> dict[str, Any]:
        require_dense(detector)
        options = cfg.ADAPT.WST
        return {"threshold": options.THRESHOLD, "weight": options.WEIGHT, "start": cfg.ADAPT.START}

    @torch.no_grad()
    def _pseudo_labels(self, step: Step, scores: Tensor) -> list[Instances]:
        detector, labels = require_dense(step.detector), []
        outputs = Outputs(step.outputs["target"].images, step.outputs["target"].features)
        detections = detector.detect(step.records["target"], outputs)
        anchors = detector.anchor_boxes(outputs)[0]
        for found, boxes, own in zip(detections, anchors, scores, strict=True):
            edges, classes = found.pred_boxes.tensor, found.pred_classes
            boxes = boxes * boxes.new_tensor(found.image_size[::-1] * 2)
            kept = reliability(edges, classes, boxes, own) >= self.threshold
            labels.append(
                Instances(found.image_size, gt_boxes=Boxes(edges[kept]), gt_classes=classes[kept])
            )
        return labels

    def forward(self, step: Step) -> dict[str, Tensor]:
        if step.progress < self.start:
            return {}
        detector, outputs = require_dense(step.detector), step.outputs["target"]
        logits = detector.anchor_logits(outputs)
        labels = self._pseudo_labels(step, logits.softmax(dim=2))
        step.log("wst/boxes", logits.new_full((), sum(map(len, labels)) / len(labels)))
        loss = weak_self_training_loss(logits, detector.anchor_classes(outputs, labels))
        return {"loss_wst": self.weight * loss}


@TERM_REGISTRY.register()
class BackgroundScoreRegularization(Term):
    """BSR: the layers after `in_feature` learn to doubt the target's background, and those before
    it learn to make them sure."""

    views = ("target",)
    needs_features = False  # it makes a pass of its own, whose whole gradient it can reverse

    @configurable
    def __init__(self, *, in_feature: str, wanted: float, gamma: float, weight: float) -> None:
        super().__init__()
        self.in_feature = in_feature
        self.wanted = wanted
        self.gamma = gamma
        self.weight = weight

    @classmethod
    def from_config(cls, cfg: CfgNode, detector: Detector) -> dict[str, Any]:
        options = cfg.ADAPT.BSR
        require_dense(detector).feature_shape(options.IN_FEATURE)
        return {
            "in_feature": options.IN_FEATURE,
            "wanted": options.BACKGROUND,
            "gamma": options.FOCAL_GAMMA,
            "weight": options.WEIGHT,
        }

    def forward(self, step: Step) -> dict[str, Tensor]:
        outputs = step.detector(step.records["target"])
        if (maps := outputs.features[self.in_feature]).requires_grad:
            maps.register_hook(torch.neg)
        logits = require_dense(step.detector).anchor_logits(outputs).flatten(0, 1)
        return {"loss_bsr": self.weight * background_score_loss(logits, self.wanted, self.gamma)}
