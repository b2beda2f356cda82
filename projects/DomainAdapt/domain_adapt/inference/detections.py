"""Detections as one table."""

from collections.abc import Iterator

import numpy as np
import torch
from detectron2.layers import batched_nms
from detectron2.structures import Instances
from torch import Tensor

from ..ops.box_fusion import SAME_OBJECT_IOU

DETECTION = np.dtype(
    [("image", np.int32), ("xyxy", np.float64, 4), ("label", np.int32), ("score", np.float64)]
)


def tabulate_instances(image: int, instances: Instances) -> np.ndarray:
    table = np.empty(len(instances), DETECTION)
    table["image"] = image
    table["xyxy"] = instances.pred_boxes.tensor.cpu().numpy()
    table["label"] = instances.pred_classes.cpu().numpy()
    table["score"] = instances.scores.cpu().numpy()
    return table


def by_image(table: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor, Tensor, Tensor]]:
    """Each image's rows, and their boxes, scores and labels."""
    order = table["image"].argsort(kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(table["image"][order])) + 1):
        boxes, scores, labels = (table[key][rows] for key in ("xyxy", "score", "label"))
        yield rows, torch.tensor(boxes), torch.tensor(scores), torch.tensor(labels)


def suppress(table: np.ndarray, iou: float = SAME_OBJECT_IOU) -> np.ndarray:
    """Non-maximum suppression. What is left is in image order, and each image's best come first."""
    kept = [
        rows[batched_nms(boxes.float(), scores.float(), labels, iou).numpy()]
        for rows, boxes, scores, labels in by_image(table)
    ]
    return table[np.concatenate(kept)]


def take_images(table: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The detections in the images at these distinct positions, numbered as ImageSet.take does."""
    order = positions.argsort()
    table = table[np.isin(table["image"], positions)]
    table["image"] = order[np.searchsorted(positions[order], table["image"])]
    return table[table["image"].argsort(kind="stable")]
