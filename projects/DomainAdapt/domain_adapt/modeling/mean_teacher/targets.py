"""How one detector's output becomes another's target: hard labels, or soft ones."""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.structures import Instances
from torch import Tensor

from ..detectors import SoftTargets


def class_thresholds(top_scores: Tensor, share: float, floor: float) -> Tensor:
    """(K,) from each class's usual best score in an image. They follow the teacher's confidence,
    which starts low on a new domain, and are lower for the classes that it is less sure of."""
    return (share * (top_scores * top_scores.max()).sqrt()).clamp(min=floor)


def pseudo_labels(found: Instances, thresholds: Tensor, doubt: float) -> dict[str, Any]:
    """Confident detections become objects. Doubtful ones are ignored, not taught as background."""
    needed = thresholds[found.pred_classes]
    sure = found.scores >= needed
    objects = Instances(
        found.image_size, gt_boxes=found.pred_boxes[sure], gt_classes=found.pred_classes[sure]
    )
    doubtful = ~sure & (found.scores >= doubt * needed)
    return {"instances": objects, "ignore_regions": found.pred_boxes.tensor[doubtful]}


def soft_losses(student: SoftTargets, teacher: SoftTargets) -> Tensor:
    """(2,): the KL from the teacher's classes, and the L1 distance from its box.

    Nearly every row is plain background. So a row counts by the square of its chance of being an
    object: the teacher's for the box, and the higher of the two for the classes.
    """
    own, taught = student.logits.log_softmax(dim=1), teacher.logits.log_softmax(dim=1)
    sure, claimed = ((1 - side[:, -1].detach().exp()).square() for side in (taught, own))
    divergence = F.kl_div(own, taught, reduction="none", log_target=True).sum(dim=1)
    label = taught[:, :-1].argmax(dim=1).clamp(max=teacher.deltas.shape[1] - 1)
    distance = (
        (student.deltas - teacher.deltas)
        .take_along_dim(label[:, None, None], 1)
        .abs()
        .sum(dim=(1, 2))
    )
    totals = [(divergence * torch.maximum(sure, claimed)).sum(), (distance * sure).sum()]
    return torch.stack(totals) / sure.sum().clamp(min=1)
