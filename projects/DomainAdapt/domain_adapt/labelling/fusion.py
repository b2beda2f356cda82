"""Weighted boxes fusion (Solovyev et al., 2021) of several passes over the same images."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.layers import batched_nms
from torchvision.ops import box_iou

from ..inference.detections import SAME_OBJECT_IOU, by_image, suppress
from ..ops.boxes import area, intersection

_NESTED_DISCOUNT = 0.6


def merge_passes(passes: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """One detection for each object that any pass found: the mean of their boxes, the surer
    counting more, with the weighted mean of their scores. A pass that missed it scores it 0.
    `weights` (P, K) are by pass and class."""
    table = np.concatenate(passes)
    origins = np.repeat(np.arange(len(passes)), [len(found) for found in passes])
    shares, merged = F.normalize(torch.tensor(weights.T, dtype=torch.float32), p=1), []
    for rows, boxes, scores, labels in by_image(table):
        leaders = batched_nms(boxes.float(), scores.float(), labels, SAME_OBJECT_IOU)
        same = (box_iou(boxes[leaders], boxes) >= SAME_OBJECT_IOU) & (
            labels[leaders, None] == labels
        )
        votes, voters = same * scores, torch.from_numpy(origins[rows]).expand_as(same)
        best = votes.new_zeros(len(leaders), len(passes)).scatter_reduce(1, voters, votes, "amax")
        merged.append(table[rows[leaders.numpy()]])
        merged[-1]["xyxy"] = (votes**2 @ boxes / (votes**2).sum(dim=1, keepdim=True)).numpy()
        merged[-1]["score"] = (best * shares[labels[leaders].long()]).sum(dim=1).numpy()
    return suppress(np.concatenate(merged))


def discount_nested(table: np.ndarray) -> np.ndarray:
    """Lowers the score of a box that holds, or lies in, a surer one of its class. Most of those are
    a part of an object or a group of them, which suppression by IoU lets through."""
    table = table.copy()
    for rows, boxes, scores, labels in by_image(table) if len(table) else ():
        shared = intersection(boxes[None], boxes)[0] / area(boxes).minimum(area(boxes)[:, None])
        surer = (scores[:, None] > scores) & (labels[:, None] == labels)
        table["score"][rows] *= 1 - _NESTED_DISCOUNT * (shared * surer).amax(dim=0).numpy() ** 2
    return table


class Fusion:
    """Collects the labellers' passes, each with a weight for every class."""

    def __init__(self) -> None:
        self._passes: list[np.ndarray] = []
        self._weights: list[np.ndarray] = []

    def add(self, detections: np.ndarray, weights: np.ndarray) -> None:
        self._passes.append(detections[weights[detections["label"]] > 0])
        self._weights.append(weights)

    def result(self) -> np.ndarray:
        return discount_nested(merge_passes(self._passes, np.stack(self._weights)))
