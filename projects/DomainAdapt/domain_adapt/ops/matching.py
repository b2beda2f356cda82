"""An anchor matcher that gives small and rare objects as many anchors as large ones."""

import torch
from torch import Tensor

_LEAST_IOU = 0.15


class TopAnchorsMatcher:
    """Each box takes the `count` anchors that overlap it most, and the rest are background.

    By IoU thresholds, an object two cells wide gets one anchor where a large one gets dozens, and
    a short run never learns it. This stands in for Detectron2's Matcher.
    """

    def __init__(self, count: int) -> None:
        self.count = count

    def __call__(self, overlaps: Tensor) -> tuple[Tensor, Tensor]:
        """From IoUs (boxes, anchors): each anchor's box, and 1 where it is positive, else 0."""
        if not len(overlaps):
            return (overlaps.new_zeros(overlaps.shape[1], dtype=torch.int64),) * 2
        best, anchors = overlaps.topk(self.count, dim=1)
        best = best * ((best >= _LEAST_IOU) | (best == best[:, :1]))
        claim, boxes = torch.zeros_like(overlaps).scatter_(1, anchors, best).max(dim=0)
        return boxes, (claim > 0).long()
