"""The end of a run: which stage's detector to keep, and what it scores."""

import logging
from collections.abc import Callable, Iterable
from typing import Any

from ..data.image_set import ImageSet
from ..evaluation.inference import Scores, score_detector
from ..evaluation.label_free import choose, judge
from .building import Trained
from .self_training import judged_count

logger = logging.getLogger(__name__)


def score(trained: Trained, tests: Iterable[ImageSet]) -> list[dict[str, Scores]]:
    return [score_detector(trained.cfg, trained.detector, trained.class_names, t) for t in tests]


def select(
    candidates: Iterable[str], load: Callable[[str], Trained], target: ImageSet
) -> dict[str, Any]:
    """Chooses by the target's images alone. Returns the content of selection.json."""
    judgements = {}
    for name in candidates:
        each = load(name)
        images = target.sample(judged_count(each.cfg.SOLVER.MAX_ITER))
        judgements[name] = judge(each.cfg, each.detector, each.class_names, images)
    chosen = choose(judgements)
    steadiness = ", ".join(f"{name} {each.steadiness:.0f}" for name, each in judgements.items())
    logger.info("Steadiness on the target: %s. Keeping %s.", steadiness, chosen)
    return {"chosen": chosen, "candidates": {n: each._asdict() for n, each in judgements.items()}}
