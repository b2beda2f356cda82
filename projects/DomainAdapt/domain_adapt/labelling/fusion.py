"""Fuses several passes over the same images."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F

from ..inference.detections import by_image, suppress
from ..ops.box_fusion import fuse_boxes, nested_discount


def merge_passes(passes: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """One detection for each object that any pass found, with the weighted mean of their scores. A
    pass that missed it scores it 0. `weights` (P, K) are by pass and class."""
    table = np.concatenate(passes)
    origins = np.repeat(np.arange(len(passes)), [len(found) for found in passes])
    shares, merged = F.normalize(torch.tensor(weights.T, dtype=torch.float32), p=1), [table[:0]]
    for rows, boxes, scores, labels in by_image(table) if len(table) else ():
        found_by = torch.from_numpy(origins[rows] == np.arange(len(passes))[:, None])
        leaders, fused, best = fuse_boxes(boxes, scores, labels, found_by)
        merged.append(table[rows[leaders.numpy()]])
        merged[-1]["xyxy"] = fused.numpy()
        merged[-1]["score"] = (best * shares[labels[leaders].long()]).sum(dim=1).numpy()
    return suppress(np.concatenate(merged))


def discount_nested(table: np.ndarray) -> np.ndarray:
    table = table.copy()
    for rows, *found in by_image(table) if len(table) else ():
        table["score"][rows] *= nested_discount(*found).numpy()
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
