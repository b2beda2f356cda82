"""Cutting objects out of images, and pasting their features back (the paper's Figure 3)."""

import torch
import torch.nn.functional as F
from detectron2.layers import ROIAlign
from torch import Tensor

from ...ops.boxes import area


def choose_instances(boxes: list[Tensor], most: int, least_side: float) -> Tensor:
    """(M, 5): an image's index and a box. Each image gives its largest boxes, the largest first."""
    rows = []
    for index, own in enumerate(boxes):
        own = own[(own[:, 2:] - own[:, :2]).amin(dim=1) >= least_side]
        own = own[area(own).argsort(descending=True, stable=True)[:most]]
        rows.append(F.pad(own, (1, 0), value=index))
    return torch.cat(rows)


def crop(images: Tensor, instances: Tensor, size: int) -> Tensor:
    """(M, C, size, size)"""
    return ROIAlign((size, size), spatial_scale=1.0, sampling_ratio=0)(images, instances)


def paste(maps: Tensor, patches: Tensor, instances: Tensor, stride: int) -> Tensor:
    """Overwrites each cell of `maps` (N, C, H, W) whose centre is in a box with a bilinear sample
    of that box's patch (M, C, S, S). Where boxes overlap, the later one wins."""
    if not len(instances):
        return maps
    (count, _, height, width), side = maps.shape, patches.shape[2]
    ticks = [torch.arange(n, device=maps.device) + 0.5 for n in (width, height)]
    centres = torch.stack(torch.meshgrid(ticks, indexing="xy"), dim=2)
    near, far = instances[:, 1:3] / stride, instances[:, 3:] / stride

    covers = ((near[:, None, None] <= centres) & (centres < far[:, None, None])).all(dim=3)
    claims = torch.arange(len(instances), device=maps.device)[:, None, None].where(covers, -1)
    images = instances[:, 0].long()[:, None, None].expand_as(claims)
    owner = claims.new_full((count, height, width), -1).scatter_reduce(0, images, claims, "amax")

    # With the patches stacked into one tall image, one lookup serves every box.
    within = (side * (centres - near[owner]) / (far - near)[owner]).clamp(0.5, side - 0.5)
    x, y = within[..., 0] / side, (within[..., 1] / side + owner) / len(patches)
    grid = 2 * torch.stack([x, y], dim=3).flatten(0, 1)[None] - 1
    stacked = patches.transpose(0, 1).flatten(1, 2)[None].float()
    sampled = F.grid_sample(stacked, grid, align_corners=False)[0].unflatten(1, (count, height))
    return maps.where(owner[:, None] < 0, sampled.transpose(0, 1).to(maps.dtype))
