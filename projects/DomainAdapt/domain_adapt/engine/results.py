"""The end of a run: which stage's detector to keep, and what it scores."""

import logging
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils import comm

from ..data.duplicates import count_shared
from ..data.image_set import ImageSet
from ..evaluation.inference import Scores, headline, score_detector
from ..evaluation.label_free import choose, judge, judged_count
from ..files import write_json
from .building import Trained
from .run_data import RunData
from .run_folder import RunFolder
from .stages import BURN_IN
from .weights import save_detector

logger = logging.getLogger(__name__)
GIVEN = "the given detector"  # beside the stages' names, which have no spaces
Candidates = Mapping[str, Callable[[], Trained]]  # in the order of their training


def score(trained: Trained, tests: Iterable[ImageSet]) -> list[dict[str, Scores]]:
    return [score_detector(trained.cfg, trained.detector, trained.class_names, t) for t in tests]


def _select(cfg: CfgNode, candidates: Candidates, target: ImageSet) -> tuple[str, dict[str, Any]]:
    """The one to keep, by the target's images alone, and each one's figures."""
    images = target.sample(judged_count(cfg.SOLVER.MAX_ITER))
    judgements = {}
    for name, load in candidates.items():
        each = load()
        judgements[name] = judge(cfg, each.detector, each.class_names, images)
    chosen = choose(judgements)
    steadiness = ", ".join(f"{name} {each.steadiness:.0f}" for name, each in judgements.items())
    logger.info("Steadiness on the target: %s. Keeping %s.", steadiness, chosen)
    return chosen, {name: each._asdict() for name, each in judgements.items()}


def finish(
    cfg: CfgNode, data: RunData, folder: RunFolder, candidates: Candidates
) -> dict[str, Any]:
    """Saves one candidate, and only then reads the test sets. Returns results.json's content."""
    first, chosen = next(iter(candidates)), [*candidates][-1]
    figures: dict[str, Any] = {}
    if cfg.ADAPT.SELECT:
        chosen, figures = _select(cfg, candidates, data.views["target"])
    if comm.is_main_process():
        save_detector(folder.final_model, candidates[chosen]().detector, cfg, data.class_names)
        folder.save_detector_config(cfg)

    results: dict[str, Any] = {"before": None, "after": None}
    files: dict[Any, Any] = {folder.results: results}
    if data.tests:
        scores = cache(lambda name: score(candidates[name](), data.tests.values()))
        results["after"] = headline(scores(chosen)[0])
        if shared := count_shared(next(iter(data.tests.values())), data.views["source"]):
            results["after"]["images_in_source"] = shared
        if first in (GIVEN, BURN_IN):
            results["before"] = headline(scores(first)[0])
        for name, row in figures.items():
            row |= {key: scores(name)[0]["bbox"][key] for key in ("AP", "AP50")}
        files[folder.path / "scores.json"] = dict(zip(data.tests, scores(chosen), strict=True))
    if figures:
        files[folder.selection] = {"chosen": chosen, "candidates": figures}
    for file, content in files.items() if comm.is_main_process() else ():
        if data.tests or not file.exists():  # resuming with no test set keeps earlier scores
            write_json(file, content)
    comm.synchronize()  # every rank may read the result next
    return results
