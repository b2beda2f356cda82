"""A detector's guesses as labels for images that have none."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.layers import batched_nms
from torch import Tensor
from torchvision.ops import box_iou

from ..data.image_set import ANY_CLASS, BOX, ImageSet
from ..modeling.boxes import area, intersection
from ..modeling.teaching import class_thresholds
from .detections import box_areas

_SAME_OBJECT_IOU = 0.5
_NESTED_DISCOUNT = 0.6


def _by_image(table: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor, Tensor, Tensor]]:
    """Each image's rows, and their boxes, scores and labels."""
    order = table["image"].argsort(kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(table["image"][order])) + 1):
        boxes, scores, labels = (table[key][rows] for key in ("xyxy", "score", "label"))
        yield rows, torch.tensor(boxes), torch.tensor(scores), torch.tensor(labels)


def suppress(table: np.ndarray, iou: float = _SAME_OBJECT_IOU) -> np.ndarray:
    """Non-maximum suppression. What is left is in image order, and each image's best come first."""
    kept = [
        rows[batched_nms(boxes.float(), scores.float(), labels, iou).numpy()]
        for rows, boxes, scores, labels in _by_image(table)
    ]
    return table[np.concatenate(kept)]


def merge_passes(passes: Sequence[np.ndarray], weights: Sequence[float]) -> np.ndarray:
    """One detection for each object that any pass found: the mean of their boxes, the surer
    counting more, with the weighted mean of their scores. A pass that missed it scores it 0."""
    table = np.concatenate(passes)
    origins = np.repeat(np.arange(len(passes)), [len(found) for found in passes])
    shares, merged = torch.tensor(weights) / sum(weights), []
    for rows, boxes, scores, labels in _by_image(table):
        leaders = batched_nms(boxes.float(), scores.float(), labels, _SAME_OBJECT_IOU)
        same = (box_iou(boxes[leaders], boxes) >= _SAME_OBJECT_IOU) & (
            labels[leaders, None] == labels
        )
        votes, voters = same * scores, torch.from_numpy(origins[rows]).expand_as(same)
        best = votes.new_zeros(len(leaders), len(passes)).scatter_reduce(1, voters, votes, "amax")
        merged.append(table[rows[leaders.numpy()]])
        merged[-1]["xyxy"] = (votes**2 @ boxes / (votes**2).sum(dim=1, keepdim=True)).numpy()
        merged[-1]["score"] = (best * shares).sum(dim=1).numpy()
    return suppress(np.concatenate(merged))


def discount_nested(table: np.ndarray) -> np.ndarray:
    """Lowers the score of a box that holds, or lies in, a surer one of its class. Most of those are
    a part of an object or a group of them, which suppression by IoU lets through."""
    table = table.copy()
    for rows, boxes, scores, labels in _by_image(table) if len(table) else ():
        shared = intersection(boxes[None], boxes)[0] / area(boxes).minimum(area(boxes)[:, None])
        surer = (scores[:, None] > scores) & (labels[:, None] == labels)
        table["score"][rows] *= 1 - _NESTED_DISCOUNT * (shared * surer).amax(dim=0).numpy() ** 2
    return table


def as_labels(
    images: ImageSet, found: np.ndarray, class_names: Sequence[str], options: CfgNode
) -> ImageSet:
    """`images` with the confident detections as objects and the doubtful ones as ignore regions,
    by the mean teacher's rule. `options` is ADAPT.TEACHER."""
    best = np.zeros((len(images), len(class_names)))
    np.maximum.at(best, (found["image"], found["label"]), found["score"])
    usual = torch.from_numpy(best.mean(axis=0))
    needed = class_thresholds(usual, options.THRESHOLD_SHARE, options.THRESHOLD_FLOOR).numpy()
    found = found[found["score"] >= options.DOUBT * needed[found["label"]]]
    found = found[found["image"].argsort(kind="stable")]

    boxes = np.zeros(len(found), BOX)
    boxes["image"], boxes["xyxy"] = found["image"], found["xyxy"]
    boxes["ignore"] = found["score"] < needed[found["label"]]
    boxes["label"] = np.where(boxes["ignore"], ANY_CLASS, found["label"])
    boxes["area"] = box_areas(found["xyxy"])
    return replace(images, class_names=tuple(class_names), boxes=boxes)
