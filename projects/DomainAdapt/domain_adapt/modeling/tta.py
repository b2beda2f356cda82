"""Test-time augmentation inside a detector that has queries, so that it is saved and exported too.

Boxes are corners in shares of the image.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..ops.box_fusion import fuse_boxes, nested_discount

Queries = tuple[Tensor, Tensor]  # scores (N, Q, K) and boxes (N, Q, 4)
Network = Callable[[Tensor], Queries]  # from pixels (N, 3, H, W)
_TILE = 3 / 5  # of each side
_EDGE = 0.01  # of a tile; a box this near an inner edge is cut by it
_LEAST_SIDE, _LEAST_SCORE = 1e-4, 1e-6  # so that fusion never divides by zero


class Pass(NamedTuple):
    scores: Tensor
    boxes: Tensor
    windows: Tensor  # (W, 4): it can find what lies wholly in one of these


def _window(like: Tensor, x: int | None = None, y: int | None = None) -> Tensor:
    """The whole image, or the tile in column `x` and row `y`. Outer edges are open."""
    spans = {None: (-9.0, 9.0), 0: (-9.0, _TILE * (1 - _EDGE)), 1: (1 - _TILE * (1 - _EDGE), 9.0)}
    (left, right), (top, bottom) = spans[x], spans[y]
    return like.new_tensor([[left, top, right, bottom]])


def _within(boxes: Tensor, windows: Tensor) -> Tensor:
    """(..., 4) and (W, 4) to (...)."""
    near, far = boxes[..., None, :2] >= windows[:, :2], boxes[..., None, 2:] <= windows[:, 2:]
    return (near & far).all(dim=-1).any(dim=-1)


def _scaled(pixels: Tensor, scale: float) -> Tensor:
    return F.interpolate(pixels, scale_factor=scale, mode="bilinear")


def _plain(network: Network, pixels: Tensor) -> Pass:
    return Pass(*network(pixels), _window(pixels))


def _grey(network: Network, pixels: Tensor) -> Pass:
    """Smaller, mirrored and without colour, the detector makes other mistakes."""
    scores, boxes = network(_scaled(pixels, 2 / 3).mean(1, keepdim=True).repeat(1, 3, 1, 1).flip(3))
    x1, y1, x2, y2 = boxes.unbind(2)
    return Pass(scores, torch.stack([1 - x2, y1, 1 - x1, y2], dim=2), _window(pixels))


def _tiles(network: Network, pixels: Tensor) -> Pass:
    """Four enlarged, overlapping tiles, for small objects."""
    pixels, parts = _scaled(pixels, 4 / 3), []
    height, width = (side * 3 // 5 for side in pixels.shape[2:])
    for x, y in product((0, 1), repeat=2):
        rows = pixels[:, :, -height:] if y else pixels[:, :, :height]
        scores, boxes = network(rows[:, :, :, -width:] if x else rows[:, :, :, :width])
        boxes = _TILE * boxes + (1 - _TILE) * boxes.new_tensor([x, y, x, y])
        window = _window(pixels, x, y)
        parts.append((scores * _within(boxes, window)[..., None], boxes, window))
    scores_, boxes_, windows = zip(*parts, strict=True)
    return Pass(torch.cat(scores_, dim=1), torch.cat(boxes_, dim=1), torch.cat(windows))


AUGMENTATIONS = {"grey": _grey, "tiles": _tiles}


def detect_augmented(
    network: Network, pixels: Tensor, names: Sequence[str], most: int
) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Each image's boxes, scores and labels, from the `most` best of each pass."""
    passes = [each(network, pixels) for each in (_plain, *(AUGMENTATIONS[n] for n in names))]
    return [_fused(passes, index, most) for index in range(len(pixels))]


def _fused(passes: list[Pass], index: int, most: int) -> tuple[Tensor, Tensor, Tensor]:
    """A score is the mean over the passes that could have found its box."""
    parts = []
    for origin, each in enumerate(passes):
        queries, classes = map(int, each.scores.shape[1:])
        scores, places = each.scores[index].flatten().topk(min(most, queries * classes))
        boxes, origins = each.boxes[index][places // classes], torch.full_like(places, origin)
        parts.append((boxes, scores.clamp(min=_LEAST_SCORE), places % classes, origins))
    boxes, scores, labels, origins = map(torch.cat, zip(*parts, strict=True))
    boxes = torch.cat([boxes[:, :2], boxes[:, 2:].maximum(boxes[:, :2] + _LEAST_SIDE)], dim=1)
    found_by = torch.stack([origins == origin for origin in range(len(passes))])
    leaders, boxes, best = fuse_boxes(boxes, scores, labels, found_by)
    could = torch.stack([_within(boxes, each.windows) for each in passes], dim=1).float()
    scores, labels = (best * could).sum(dim=1) / could.sum(dim=1), labels[leaders]
    return boxes, scores * nested_discount(boxes, scores, labels), labels
