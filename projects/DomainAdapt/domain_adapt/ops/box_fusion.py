"""Weighted boxes fusion (Solovyev et al., 2021) within one image."""

import torch
from detectron2.layers import batched_nms
from torch import Tensor

from .boxes import area, intersection, iou

SAME_OBJECT_IOU = 0.5
_NESTED_DISCOUNT = 0.6


def fuse_boxes(
    boxes: Tensor, scores: Tensor, labels: Tensor, found_by: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Groups the boxes of each object. `found_by` (P, D) marks each pass's detections.

    Returns:
        For each object, the row of its best detection; the mean of its boxes, the surer counting
        more; and (P,), each pass's best score for it, or 0.
    """
    leaders = batched_nms(boxes.float(), scores.float(), labels, SAME_OBJECT_IOU)
    is_near = iou(boxes[leaders][None], boxes)[0] >= SAME_OBJECT_IOU
    votes = (is_near & (labels[leaders][:, None] == labels)) * scores
    best = torch.stack([(votes * own).amax(dim=1) for own in found_by.unbind()], dim=1)
    return leaders, votes**2 @ boxes / (votes**2).sum(dim=1, keepdim=True), best


def nested_discount(boxes: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
    """A factor that lowers the score of a box that holds, or lies in, a surer one of its class.
    Most of those are a part of an object or a group of them, which NMS lets through."""
    shared = intersection(boxes[None], boxes)[0] / area(boxes).minimum(area(boxes)[:, None])
    surer = (scores[:, None] > scores) & (labels[:, None] == labels)
    return 1 - _NESTED_DISCOUNT * (shared * surer).amax(dim=0) ** 2
