"""The set prediction loss of DETR (Carion et al., 2020), with ignore regions and partial labels.

Boxes are corners in shares of the image. Scores are probabilities, since one of the user's classes
may be the sum of several of the detector's.
"""

from typing import NamedTuple

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torchvision.ops import box_convert, generalized_box_iou

from ..ops.boxes import on_ignore_regions

L1_WEIGHT, GIOU_WEIGHT = 5.0, 2.0
BACKGROUND_WEIGHT = 0.1  # of a softmax query that has no object
FOCAL_ALPHA, FOCAL_GAMMA = 0.25, 2.0
_ROUNDING = 1e-6  # of 1 - p in fp32


class SetTargets(NamedTuple):
    boxes: Tensor  # (G, 4)
    labels: Tensor  # (G,)
    class_only: Tensor  # (G,): these do not teach their edges
    regions: Tensor  # (R, 4), to ignore
    labelled: Tensor  # (K,): the classes that were looked for


def _surprise(probability: Tensor) -> Tensor:
    return -probability.clamp(min=1e-30).log()


def set_losses(
    scores: Tensor, boxes: Tensor, targets: SetTargets, softmax: bool
) -> dict[str, Tensor]:
    """One image's losses, as sums over its queries: `scores` (Q, K) and `boxes` (Q, 4)."""
    found, true = (box_convert(each, "xyxy", "cxcywh") for each in (boxes, targets.boxes))
    l1 = L1_WEIGHT * torch.cdist(found, true, p=1)
    giou = GIOU_WEIGHT * (1 - generalized_box_iou(boxes, targets.boxes))
    # A diverged network gets some match, and its losses stay NaN.
    costs = (l1 + giou - scores[:, targets.labels]).detach().nan_to_num(0, 0, 0)
    queries, objects = (
        torch.as_tensor(rows, device=boxes.device) for rows in linear_sum_assignment(costs.cpu())
    )
    positive = torch.zeros_like(scores, dtype=torch.bool)
    positive[queries, targets.labels[objects]] = True
    matched = positive.any(dim=1)
    unmatched = ~matched & ~on_ignore_regions([targets.regions], boxes.detach())[0]
    if softmax:
        background = 1 + _ROUNDING - (scores * targets.labelled).sum(dim=1)
        loss = (_surprise(scores) * positive).sum()
        loss = loss + BACKGROUND_WEIGHT * (_surprise(background) * unmatched).sum()
    else:
        right = scores.where(positive, 1 + _ROUNDING - scores)
        weights = torch.where(positive, FOCAL_ALPHA, 1 - FOCAL_ALPHA) * (1 - right) ** FOCAL_GAMMA
        counted = positive | ((matched | unmatched)[:, None] & targets.labelled)
        loss = (weights * _surprise(right) * counted).sum()
    placed = ~targets.class_only[objects]
    return {
        "loss_cls": loss,
        "loss_box_reg": (l1[queries, objects] * placed).sum(),
        "loss_giou": (giou[queries, objects] * placed).sum(),
    }
