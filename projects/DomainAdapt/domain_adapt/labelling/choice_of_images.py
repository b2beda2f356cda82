"""Which images are worth a costly labeller's time."""

import numpy as np

from ..data.image_set import ImageSet

_SIDE = 96
_DOUBT = 0.7, 1.4  # times a threshold


def most_detailed(images: ImageSet, rows: np.ndarray, count: int) -> np.ndarray:
    """The `count` of `rows` whose thumbnails have the most edges. They hold more objects."""
    if count >= len(rows):
        return rows

    def detail(row: int) -> float:
        image = images.image(row, min(1, _SIDE / images.sizes[row].min()))
        return np.abs(np.diff(np.asarray(image.convert("L").resize((_SIDE, _SIDE)), float))).mean()

    return np.sort(sorted(rows, key=detail)[-count:])


def most_doubtful(found: np.ndarray, thresholds: np.ndarray, images: int, count: int) -> np.ndarray:
    """The positions of the images with the most detections near their class's threshold."""
    low, high = np.outer(_DOUBT, thresholds[found["label"]])
    doubts = np.bincount(found["image"], (low < found["score"]) & (found["score"] < high), images)
    return np.argsort(-doubts, kind="stable")[:count]
