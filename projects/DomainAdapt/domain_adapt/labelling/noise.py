"""How far a score on a few images can be trusted."""

from collections.abc import Callable

import numpy as np

from ..data.image_set import ImageSet
from ..evaluation.coco import coco_scores
from ..inference.detections import take_images

CLEAR = 2.0  # standard errors
_HALVINGS = 16
Score = Callable[[np.ndarray], float]  # of the images in those rows


def score_on(images: ImageSet, found: np.ndarray, metric: str) -> Score:
    return lambda rows: coco_scores(images.take(rows), take_images(found, rows))[metric]


def with_error(score: Score, count: int) -> tuple[float, float]:
    """The score of all `count` images, and its standard error. Over random halves of a set, a score
    spreads as that of the whole would over other such sets."""
    rng = np.random.default_rng(0)
    halves = [score(rng.permutation(count)[count // 2 :]) for _ in range(_HALVINGS)]
    return score(np.arange(count)), float(np.std(halves))


def gain_with_error(before: Score, after: Score, count: int) -> tuple[float, float]:
    """On the same images, so that hard ones add no noise."""
    return with_error(lambda rows: after(rows) - before(rows), count)
