"""Which images are worth a costly labeller's time."""

import numpy as np

from ..data.image_set import ImageSet

_SIDE = 96


def most_detailed(images: ImageSet, rows: np.ndarray, count: int) -> np.ndarray:
    """The `count` of `rows` whose thumbnails have the most edges. They hold more objects."""
    if count >= len(rows):
        return rows

    def detail(row: int) -> float:
        image = images.image(row, min(1, _SIDE / images.sizes[row].min()))
        return np.abs(np.diff(np.asarray(image.convert("L").resize((_SIDE, _SIDE)), float))).mean()

    return np.sort(sorted(rows, key=detail)[-count:])
