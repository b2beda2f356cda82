"""Who labels which class, from each labeller's AP50 on the source."""

from typing import NamedTuple

import numpy as np

KNOWS_A_CLASS = 20.0  # AP50
LEAST_SKILL = 0.5  # a labeller's AP50 over a rival's; fusing with a much weaker one does harm
_LEAST_SKILL_IF_PRETRAINED = 2 / 3  # over that of the detector, which is at home on the source


class Trust(NamedTuple):
    own: np.ndarray  # (K,): the classes that the run's own detector labels
    others: np.ndarray  # (L, K): each other labeller's vote, from 0 to 1

    @property
    def classes(self) -> np.ndarray:
        return self.own | self.others.any(axis=0)


def assign_classes(
    own: np.ndarray, others: np.ndarray, pretrained: np.ndarray, least: float
) -> Trust:
    """
    Args:
        own: (K,), the AP50 of the run's own detector.
        others: (L, K), that of each other labeller. NaN is for one that is taken at its word.
        pretrained: (L,).
        least: the AP50 that a labeller needs, unless it is better than the detector or pretrained.
    """
    best = np.nanmax(others, axis=0, initial=max(least, KNOWS_A_CLASS))
    others = np.where(np.isnan(others), np.maximum(best, own), others)
    needed = np.where(
        pretrained[:, None],
        _LEAST_SKILL_IF_PRETRAINED * own,
        np.maximum(LEAST_SKILL * own, np.minimum(least, own)),
    )
    others = others * (others >= np.maximum(needed, KNOWS_A_CLASS))
    best = others.max(axis=0, initial=0)
    votes = (others / best.clip(min=1)) ** 2 * (others >= LEAST_SKILL * best)
    is_able = (own >= least) & (own >= LEAST_SKILL * best)
    return Trust(is_able & ~votes[pretrained].any(axis=0), votes)
