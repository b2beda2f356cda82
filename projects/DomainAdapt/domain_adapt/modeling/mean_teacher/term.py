"""Self-training: a running average of the detector labels the target for it."""

import copy
from typing import Any, Self

import torch
from detectron2.config import CfgNode, configurable
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ...errors import DivergedError, InputError
from ..detectors import Detector
from ..ranks import mean_over_ranks
from ..terms import TERM_REGISTRY, Step, Term
from .collapse import CollapseGuard
from .targets import class_thresholds, pseudo_labels, soft_losses

_SCORE_MOMENTUM = 0.9
_EVERYWHERE = 1e5 * torch.tensor([[-1.0, -1.0, 1.0, 1.0]])  # anchors reach past the image


@TERM_REGISTRY.register()
class MeanTeacher(Term):
    """The teacher sees a plain target image; the student learns its boxes from a masked one."""

    views = ("masked_target",)
    top_scores: Tensor

    @configurable
    def __init__(
        self,
        *,
        student: Detector,
        soft: bool,
        momentum: float,
        threshold_share: float,
        threshold_floor: float,
        doubt: float,
        negatives: bool,
        weight: float,
        start: float,
    ) -> None:
        super().__init__()
        if soft and type(student).guesses is Detector.guesses:
            name = type(student).__name__
            raise InputError(f"{name} has no soft targets. Set ADAPT.TEACHER.SOFT False.")
        self.teacher = copy.deepcopy(student).requires_grad_(False).eval()
        self.register_buffer("top_scores", torch.zeros(student.num_classes))
        self.guard = CollapseGuard(self.teacher.model)
        self.soft = soft
        self.momentum = momentum
        self.threshold_share = threshold_share
        self.threshold_floor = threshold_floor
        self.doubt = doubt
        self.negatives = negatives
        self.weight = weight
        self.start = start

    @classmethod
    def from_config(cls, cfg: CfgNode, detector: Detector) -> dict[str, Any]:
        options = cfg.ADAPT.TEACHER
        return {
            "student": detector,
            "soft": options.SOFT,
            "momentum": options.MOMENTUM,
            "threshold_share": options.THRESHOLD_SHARE,
            "threshold_floor": options.THRESHOLD_FLOOR,
            "doubt": options.DOUBT,
            "negatives": options.NEGATIVES,
            "weight": options.WEIGHT,
            "start": cfg.ADAPT.START,
        }

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def before_training(self, detector: Detector) -> None:
        self.teacher.load_state_dict(detector.state_dict())

    @torch.no_grad()
    def after_step(self, detector: Detector) -> None:
        if self.guard.tripped:
            return
        own, students = self.teacher.model.state_dict(), detector.model.state_dict()
        keys = [key for key, value in own.items() if value.is_floating_point()]  # buffers too
        average = get_ema_multi_avg_fn(self.momentum)
        average([own[key] for key in keys], [students[key] for key in keys], None)
        self.guard.watch(self.teacher.model, detector.model)

    def _thresholds(self, detections: list[Instances]) -> Tensor:
        zeros = torch.zeros_like(self.top_scores)
        best = [zeros.scatter_reduce(0, d.pred_classes, d.scores, "amax") for d in detections]
        batch = mean_over_ranks(torch.stack(best).mean(dim=0))
        moved = batch.lerp(self.top_scores, _SCORE_MOMENTUM)
        self.top_scores = moved.where(self.top_scores.any(), batch)
        return class_thresholds(self.top_scores, self.threshold_share, self.threshold_floor)

    def _nothing(self, size: tuple[int, int]) -> Instances:
        none = self.top_scores[:0]
        return Instances(size, pred_boxes=Boxes(none), pred_classes=none.long(), scores=none)

    def forward(self, step: Step) -> dict[str, Tensor]:
        if step.progress < self.start:
            return {}
        (view,) = self.views
        plain = [{"image": record["plain_image"]} for record in step.records[view]]
        seen = self.teacher(plain)
        try:
            detections, weight = self.teacher.detect(plain, seen), self.weight
        except DivergedError:  # the other ranks go on, and all then skip the step
            detections, weight = (
                [self._nothing(size) for size in seen.images.image_sizes],
                torch.nan,
            )
        thresholds = self._thresholds(detections)
        labels = [pseudo_labels(found, thresholds, self.doubt) for found in detections]
        if not self.negatives:
            labels = [label | {"ignore_regions": _EVERYWHERE} for label in labels]

        classes = torch.cat([label["instances"].gt_classes for label in labels])
        counts = mean_over_ranks(classes.bincount(minlength=len(thresholds)) / len(labels))
        self.guard.count(counts.sum())
        for label, count in enumerate(counts):
            step.log(f"teacher/boxes_of_class_{label}", count)
        step.log("teacher/threshold", thresholds.max())

        if self.soft:
            proposals = self.teacher.propose(seen)
            heads = (
                step.detector.guesses(step.outputs[view], proposals),
                self.teacher.guesses(seen, proposals),
            )
            total = torch.stack(list(map(soft_losses, *heads))).sum(dim=0)
            losses = dict(zip(("loss_cls", "loss_box_reg"), total, strict=True))
        else:
            losses = step.detector.losses(step.outputs[view], labels, pseudo=True)
        return {f"{name}_teacher": weight * loss for name, loss in losses.items()}
