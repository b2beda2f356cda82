"""Which true boxes each detection overlaps, and the precision that follows."""

from typing import NamedTuple

import numpy as np

from ..data.image_set import ANY_CLASS

_PAIRS_AT_ONCE = 2**20


class Overlaps(NamedTuple):
    """Pairs of a detection and a true box of its class in its image, ordered by detection."""

    detection: np.ndarray
    truth: np.ndarray
    iou: np.ndarray


def box_areas(xyxy: np.ndarray) -> np.ndarray:
    return (xyxy[:, 2] - xyxy[:, 0]) * (xyxy[:, 3] - xyxy[:, 1])


def group_keys(table: np.ndarray) -> np.ndarray:
    """One number for each (image, class)."""
    return (table["image"].astype(np.int64) << 32) + table["label"]


def find_overlaps(detections: np.ndarray, truth: np.ndarray, least: float) -> Overlaps:
    """The pairs with an IoU of `least` or more. With an ignore region, the measure is the share of
    the detection that lies inside it."""
    order = np.argsort(truth_keys := group_keys(truth), kind="stable")
    truth_keys, own_keys = truth_keys[order], group_keys(detections)
    keys = np.stack([own_keys - detections["label"] + ANY_CLASS, own_keys], axis=1).ravel()
    starts = np.searchsorted(truth_keys, keys)
    counts = np.searchsorted(truth_keys, keys, side="right") - starts

    parts = []
    cuts = np.searchsorted(counts.cumsum(), np.arange(_PAIRS_AT_ONCE, counts.sum(), _PAIRS_AT_ONCE))
    for rows in np.split(np.arange(len(keys)), cuts):
        lengths = counts[rows]
        detection = np.repeat(rows // 2, lengths)
        offsets = np.repeat(starts[rows] - lengths.cumsum() + lengths, lengths)
        true_box = order[offsets + np.arange(len(detection))]
        found, real = detections["xyxy"][detection], truth["xyxy"][true_box]
        sides = np.minimum(found[:, 2:], real[:, 2:]) - np.maximum(found[:, :2], real[:, :2])
        shared = sides[:, 0].clip(0) * sides[:, 1].clip(0)
        union = box_areas(found) + np.where(truth["ignore"][true_box], 0, box_areas(real) - shared)
        iou = shared / union.clip(1e-12)
        parts.append([column[iou >= least] for column in (detection, true_box, iou)])
    return Overlaps(*map(np.concatenate, zip(*parts, strict=True)))


def rank_by_class(detections: np.ndarray, num_classes: int) -> list[np.ndarray]:
    """Each class's rows, best score first."""
    order = np.lexsort((-detections["score"], detections["label"]))
    return np.split(order, np.searchsorted(detections["label"][order], np.arange(1, num_classes)))


def precision_envelope(hits: np.ndarray, positives: int) -> tuple[np.ndarray, np.ndarray]:
    """From ranked hits and misses: the recall at each hit, and the best precision from there on."""
    found = np.arange(1, hits.sum() + 1)
    precision = found / (np.flatnonzero(hits) + 1)
    return found / positives, np.maximum.accumulate(precision[::-1])[::-1]


def sampled_ap(hits: np.ndarray, positives: int, recalls: np.ndarray) -> float:
    recall, precision = precision_envelope(hits, positives)
    return float(np.append(precision, 0)[np.searchsorted(recall, recalls)].mean())
