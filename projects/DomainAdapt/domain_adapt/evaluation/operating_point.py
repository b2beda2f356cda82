"""The score at which a detection counts, and the precision and recall that follow at IoU 0.5."""

from collections.abc import Sequence

import numpy as np
from detectron2.config import CfgNode

from ..data.image_set import ImageSet
from .coco import Ranking, rankings

DEFAULT_THRESHOLD = 0.3
_CANDIDATES = np.linspace(0.05, 0.95, 91)
_NEAR_BEST = 0.95  # of the best F1. Its peak is flat, and on few images its top is noise
_FEWEST_BOXES = 20  # for a class to have a threshold of its own


def stored_thresholds(cfg: CfgNode, class_names: Sequence[str]) -> np.ndarray:
    """(K,). A detector that no run of ours has finished has none, and gets the default."""
    stored = cfg.MODEL.THRESHOLDS
    if len(stored) in (1, len(class_names)):
        return np.resize(np.array(stored, float), len(class_names))
    return np.full(len(class_names), DEFAULT_THRESHOLD)


def _counts(ranking: Ranking, thresholds: np.ndarray) -> np.ndarray:
    """(3, T): true detections, all detections, and objects."""
    kept = np.searchsorted(-ranking.scores, -thresholds, side="right")
    true = np.append(0, ranking.hits.cumsum())[kept]
    return np.stack([true, kept, np.full(len(kept), ranking.positives)])


def precision_and_recall(
    images: ImageSet, detections: np.ndarray, thresholds: np.ndarray
) -> dict[str, float]:
    """Means over the classes that have a box, from 0 to 100. `thresholds` are the set's."""
    rows = [_counts(own, thresholds[[k]])[:, 0] for k, own in rankings(images, detections).items()]
    true, found, objects = np.array(rows or [np.array([0, 0, 1])]).T
    return {
        "precision": 100 * np.mean(true / found.clip(min=1)).item(),
        "recall": 100 * np.mean(true / objects).item(),
    }


def best_thresholds(images: ImageSet, detections: np.ndarray) -> np.ndarray:
    """(K,): the middle of those with about the best F1. A rare class takes that of all classes."""

    def best(counts: np.ndarray) -> float:
        f1 = 2 * counts[0] / (counts[1] + counts[2]).clip(min=1)
        near = _CANDIDATES[f1 >= _NEAR_BEST * f1.max()]
        return float(np.median(near)) if f1.any() else DEFAULT_THRESHOLD

    counts = {k: _counts(own, _CANDIDATES) for k, own in rankings(images, detections).items()}
    pooled = best(sum(counts.values(), np.zeros((3, len(_CANDIDATES)))))
    thresholds = np.full(len(images.class_names), pooled)
    for label, own in counts.items():
        if own[2, 0] >= _FEWEST_BOXES:
            thresholds[label] = best(own)
    return thresholds
