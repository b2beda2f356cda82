"""A detector's guesses as labels for images that have none."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.layers import batched_nms
from torchvision.ops import box_iou

from ..data.image_set import ANY_CLASS, BOX, ImageSet
from ..modeling.teaching import class_thresholds
from .detections import DETECTION, box_areas

_SAME_OBJECT_IOU = 0.5


def merge_passes(passes: Sequence[np.ndarray], weights: Sequence[float]) -> np.ndarray:
    """One detection for each object that any pass found: the mean of their boxes, the surer
    counting more, with the weighted mean of their scores. A pass that missed it scores it 0."""
    table = np.concatenate(passes)
    origins = np.repeat(np.arange(len(passes)), [len(found) for found in passes])
    order, shares = table["image"].argsort(kind="stable"), torch.tensor(weights) / sum(weights)
    merged = [np.empty(0, DETECTION)]
    for rows in np.split(order, np.flatnonzero(np.diff(table["image"][order])) + 1):
        boxes, scores, labels = (
            torch.tensor(table[key][rows]) for key in ("xyxy", "score", "label")
        )
        leaders = batched_nms(boxes.float(), scores.float(), labels, _SAME_OBJECT_IOU)
        same = (box_iou(boxes[leaders], boxes) >= _SAME_OBJECT_IOU) & (
            labels[leaders, None] == labels
        )
        votes, voters = same * scores, torch.from_numpy(origins[rows]).expand_as(same)
        best = votes.new_zeros(len(leaders), len(passes)).scatter_reduce(1, voters, votes, "amax")
        merged.append(table[rows[leaders.numpy()]])
        merged[-1]["xyxy"] = (votes**2 @ boxes / (votes**2).sum(dim=1, keepdim=True)).numpy()
        merged[-1]["score"] = (best * shares).sum(dim=1).numpy()
    return np.concatenate(merged)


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
