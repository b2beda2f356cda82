"""Which detections become pseudo-labels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from detectron2.config import CfgNode

from ..data.image_set import ANY_CLASS, BOX, ImageSet
from ..evaluation.overlaps import box_areas
from ..modeling.mean_teacher.targets import class_thresholds


def as_pseudo_labels(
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
