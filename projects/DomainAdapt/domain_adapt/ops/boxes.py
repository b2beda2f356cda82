"""Box geometry over whole batches. Boxes are (x1, y1, x2, y2)."""

from collections.abc import Sequence

import torch
from detectron2.structures import Instances
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


def pad_batch(rows: list[Tensor]) -> Tensor:
    """Stacks per-image rows into (N, most, ...), with zeros. An all-zero box overlaps nothing."""
    one_row = rows[0].new_zeros(1, *rows[0].shape[1:])  # so that `most` is never 0
    return pad_sequence([*rows, one_row], batch_first=True)[:-1]


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection(boxes: Tensor, anchors: Tensor) -> Tensor:
    """(N, G, 4) and (R, 4) to (N, G, R)."""
    x1, y1, x2, y2 = boxes[:, :, None].unbind(-1)
    left, top, right, bottom = anchors.T.contiguous()
    width = (torch.minimum(x2, right) - torch.maximum(x1, left)).clamp_(min=0)
    return width * (torch.minimum(y2, bottom) - torch.maximum(y1, top)).clamp_(min=0)


def iou(boxes: Tensor, anchors: Tensor) -> Tensor:
    """(N, G, 4) and (R, 4) to (N, G, R)."""
    shared = intersection(boxes, anchors)
    return shared / (area(boxes)[:, :, None] + area(anchors) - shared)


def paired_overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The IoU and the GIoU of each box with the one in its place: (..., 4) twice to (...)."""
    low, high = first.minimum(second), first.maximum(second)
    width, height = (low[..., 2:] - high[..., :2]).clamp(min=0).unbind(-1)
    union = area(first) + area(second) - width * height
    iou, hull = width * height / union, area(torch.cat([low[..., :2], high[..., 2:]], dim=-1))
    return iou, iou - 1 + union / hull


def deltas_between(anchors: Tensor, boxes: Tensor, weights: Sequence[float]) -> Tensor:
    """Box2BoxTransform.get_deltas, without its check of the anchors, which makes a GPU wait."""
    sides, own_sides = anchors[..., 2:] - anchors[..., :2], boxes[..., 2:] - boxes[..., :2]
    shifts = (boxes[..., :2] - anchors[..., :2] + (own_sides - sides) / 2) / sides
    return torch.cat([shifts, (own_sides / sides).log()], dim=-1) * boxes.new_tensor(weights)


def on_ignore_regions(regions: list[Tensor], anchors: Tensor) -> Tensor:
    """(N, R): the anchors that lie mostly inside a region, or that would match it as a box."""
    padded = pad_batch(regions)
    inside = intersection(padded, anchors) / area(anchors) > 0.5
    return (inside | (iou(padded, anchors) >= 0.4)).any(dim=1)


def class_only(instances: Instances) -> Tensor:
    """Which labels teach their class alone, and not where their edges are."""
    if instances.has("gt_class_only"):
        return instances.gt_class_only
    return torch.zeros_like(instances.gt_classes, dtype=torch.bool)


def hold_still(deltas: Tensor, held: Tensor) -> Tensor:
    """(..., D) deltas, of which the `held` (...) get no gradient."""
    return deltas.detach().where(held[..., None], deltas)
