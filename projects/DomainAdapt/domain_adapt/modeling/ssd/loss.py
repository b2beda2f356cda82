"""SSD's anchors, matching and loss (Liu et al., 2016), over whole batches."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ...ops.boxes import iou

IMAGE_SIZE = 300
MAP_SIZES = (38, 19, 10, 5, 3, 1)
STEPS = (8, 16, 32, 64, 100, 300)
EXTRA_RATIOS = ((2,), (2, 3), (2, 3), (2, 3), (2,), (2,))
ANCHORS_PER_CELL = tuple(2 + 2 * len(ratios) for ratios in EXTRA_RATIOS)
IGNORED = -1


def default_boxes(sizes: Sequence[float]) -> Tensor:
    """The (8732, 4) anchors, by level, row, column and shape. Level i spans sizes[i : i + 2]."""
    levels = []
    for level, ratios in enumerate(EXTRA_RATIOS):
        small, large = sizes[level], math.sqrt(sizes[level] * sizes[level + 1])
        shapes = [(small, small), (large, large)]
        for root in map(math.sqrt, ratios):
            shapes += [(small * root, small / root), (small / root, small * root)]
        half = torch.tensor(shapes).clamp(max=IMAGE_SIZE) / 2
        ticks = (torch.arange(MAP_SIZES[level]) + 0.5) * STEPS[level]
        centres = torch.cartesian_prod(ticks, ticks).flip(1)[:, None]
        levels.append(torch.cat([centres - half, centres + half], dim=2).flatten(0, 1))
    return torch.cat(levels)


def match_anchors(boxes: Tensor, anchors: Tensor, threshold: float) -> Tensor:
    """Each anchor's box, or -1: (N, R) from zero-padded boxes (N, G, 4) and anchors (R, 4).

    An anchor takes the box that it overlaps most, and each box also claims its best anchor.
    """
    overlaps = iou(boxes, anchors)
    best_overlap, best_box = overlaps.max(dim=1)
    matches = best_box.where(best_overlap >= threshold, -1)

    box_overlap, best_anchor = overlaps.max(dim=2)
    claimants = torch.arange(boxes.shape[1], device=boxes.device).where(box_overlap > 0, -1)
    claims = torch.full_like(matches, -1).scatter_reduce(1, best_anchor, claimants, "amax")
    return claims.where(claims >= 0, matches)


def multibox_loss(
    logits: Tensor, deltas: Tensor, labels: Tensor, target_deltas: Tensor, negative_ratio: int
) -> dict[str, Tensor]:
    """Cross-entropy over the positives and each image's hardest negatives, and smooth L1.

    Args:
        logits: (N, R, K + 1), the background last.
        deltas, target_deltas: (N, R, 4).
        labels: (N, R), each a class, K for background, or IGNORED.
    """
    negative = labels == logits.shape[2] - 1
    positive = ~negative & (labels != IGNORED)
    positives = positive.sum(dim=1, keepdim=True)

    errors = F.cross_entropy(
        logits.flatten(0, 1), labels.flatten(), ignore_index=IGNORED, reduction="none"
    ).view_as(labels)
    hardest_first = (errors * negative).sort(dim=1, descending=True).values
    mined = torch.arange(labels.shape[1], device=labels.device) < negative_ratio * positives
    offsets = F.smooth_l1_loss(deltas, target_deltas, reduction="none").sum(dim=2)

    normalizer = positives.sum().clamp(min=1)
    return {
        "loss_cls": ((errors * positive).sum() + (hardest_first * mined).sum()) / normalizer,
        "loss_box_reg": (offsets * positive).sum() / normalizer,
    }
