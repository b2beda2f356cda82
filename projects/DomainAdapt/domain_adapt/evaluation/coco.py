"""COCO's box AP, computed for all images at once. It gives pycocotools' numbers, except that a
set with more objects than COCO's cap on detections is scored with no cap."""

from typing import Any, NamedTuple

import numpy as np

from ..data.image_set import ImageSet
from .overlaps import Overlaps, box_areas, find_overlaps, group_keys, rank_by_class, sampled_ap

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
MAX_DETECTIONS = 100  # of one class in one image
AREAS = {"APs": (0, 32**2), "APm": (32**2, 96**2), "APl": (96**2, 1e10)}


def coco_scores(
    images: ImageSet, detections: np.ndarray, *, by_size: bool = False
) -> dict[str, Any]:
    """AP, AP50, AP75 and each class's AP50, from 0 to 100. Classes with no box are left out."""
    detections, ranks = _best_by_group(images, detections)
    overlaps = find_overlaps(detections, images.boxes, IOU_THRESHOLDS[0])
    by_class = dict(enumerate(rank_by_class(detections, len(images.class_names))))

    def ap_table(smallest: float, largest: float) -> dict[str, np.ndarray]:
        truth, areas = images.boxes, box_areas(detections["xyxy"])[:, None]
        scored = ~truth["ignore"] & ~truth["difficult"]
        scored &= (smallest <= truth["area"]) & (truth["area"] <= largest)
        matched, hit = _match(overlaps, ranks, scored, truth["ignore"])
        counted = hit | (~matched & (smallest <= areas) & (areas <= largest))
        positives = np.bincount(truth["label"][scored], minlength=len(by_class))
        return {
            images.class_names[label]: np.array(
                [
                    100 * sampled_ap(hits[counts], positives[label], RECALLS)
                    for hits, counts in zip(hit[rows].T, counted[rows].T, strict=True)
                ]
            )
            for label, rows in by_class.items()
            if positives[label]
        }

    table = ap_table(0, np.inf)
    means = np.mean(list(table.values()) or np.zeros((1, 10)), axis=0)
    scores: dict[str, Any] = {
        "AP": means.mean().item(),
        "AP50": means[0].item(),
        "AP75": means[5].item(),
    }
    for name, limits in AREAS.items() if by_size else ():
        if sized := list(ap_table(*limits).values()):
            scores[name] = np.mean(sized).item()
    return scores | {"per_class": {name: row[0].item() for name, row in table.items()}}


class Ranking(NamedTuple):
    """One class's detections that count for or against it at IoU 0.5, best first."""

    scores: np.ndarray
    hits: np.ndarray
    positives: int


def rankings(images: ImageSet, detections: np.ndarray) -> dict[int, Ranking]:
    """By label, for the classes that have a box."""
    truth, (detections, ranks) = images.boxes, _best_by_group(images, detections)
    scored = ~truth["ignore"] & ~truth["difficult"]
    overlaps = find_overlaps(detections, truth, IOU_THRESHOLDS[0])
    matched, hit = (own[:, 0] for own in _match(overlaps, ranks, scored, truth["ignore"]))
    positives = np.bincount(truth["label"][scored], minlength=len(images.class_names))
    counted = [rows[(hit | ~matched)[rows]] for rows in rank_by_class(detections, len(positives))]
    return {
        label: Ranking(detections["score"][rows], hit[rows], positives[label])
        for label, rows in enumerate(counted)
        if positives[label]
    }


def _best_by_group(images: ImageSet, detections: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best detections of each image and class, with their ranks there. Equal scores go in
    order of image id, as in pycocotools."""
    id_order = images.ids.argsort().argsort()[detections["image"]]
    detections = detections[np.lexsort((-detections["score"], detections["label"], id_order))]
    positions = np.arange(len(detections))
    first_of_group = np.diff(group_keys(detections), prepend=-1) != 0
    ranks = positions - np.maximum.accumulate(positions * first_of_group)
    crowded = (np.unique(group_keys(images.objects), return_counts=True)[1] > MAX_DETECTIONS).any()
    kept = crowded | (ranks < MAX_DETECTIONS)
    return detections[kept], ranks[kept]


def _match(
    overlaps: Overlaps, ranks: np.ndarray, scored: np.ndarray, reusable: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Greedy matching, one rank at a time. A detection takes the free box that it overlaps most,
    a scored one if it can.

    Returns:
        Two (detections, thresholds) masks: matched to any box, and matched to a scored one.
    """
    detection, truth, iou = overlaps
    order = np.lexsort((truth, iou, scored[truth], detection, ranks[detection]))  # best pair last
    matched = np.zeros((len(ranks), len(IOU_THRESHOLDS)), bool)
    hit = np.zeros_like(matched)
    taken = np.zeros((len(scored), len(IOU_THRESHOLDS)), bool)
    for pairs in np.split(order, np.flatnonzero(np.diff(ranks[detection[order]])) + 1):
        available = (iou[pairs, None] >= IOU_THRESHOLDS) & ~taken[truth[pairs]]
        firsts = np.flatnonzero(np.diff(detection[pairs], prepend=-1))
        best = np.maximum.reduceat(np.where(available, np.arange(len(pairs))[:, None], -1), firsts)
        thresholds = np.nonzero(best >= 0)[1]
        chosen = pairs[best[best >= 0]]
        matched[detection[chosen], thresholds] = True
        hit[detection[chosen], thresholds] = scored[truth[chosen]]
        taken[truth[chosen], thresholds] = ~reusable[truth[chosen]]
    return matched, hit
