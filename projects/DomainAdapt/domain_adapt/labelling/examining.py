"""How good labellers are, by images whose labels are known."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from ..data.image_set import ImageSet
from ..evaluation.coco import coco_scores
from .labellers import Labeller

_LEAST_SKILL = 0.5  # a labeller's AP50, over that of the best


def class_ap50(labeller: Labeller, known: ImageSet) -> np.ndarray:
    """(K,). A class with no box in `known` has shown nothing, and gets 0."""
    if not len(known):
        return np.zeros(len(known.class_names))
    found = labeller(known)
    found = found[known.labelled_classes()[found["image"], found["label"]]]
    scores = coco_scores(known, found)["per_class"]
    return np.array([scores.get(name, 0.0) for name in known.class_names])


def keep_the_able(labellers: Sequence[Labeller], ap50: np.ndarray) -> list[Labeller]:
    """Fusing with a much weaker labeller does harm. `ap50` has a row for each."""
    skill = ap50.sum(axis=1)
    return list(compress(labellers, skill >= _LEAST_SKILL * skill.max()))
