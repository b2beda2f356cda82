"""What a finished run scores. The test sets are read here, after the result has been saved."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from detectron2.utils import comm

from ..checkpoint.building import Trained
from ..data.duplicates import count_shared
from ..data.image_set import ImageSet
from ..evaluation.scoring import Scores, headline, score_detector
from ..files import write_json
from .schedule import BURN_IN
from .state import GIVEN, RunState


def score(trained: Trained, tests: Iterable[ImageSet]) -> list[dict[str, Scores]]:
    return [score_detector(trained.cfg, trained.detector, trained.class_names, t) for t in tests]


def detector_before(state: RunState) -> str | None:
    """The user's own detector, or else the one at the end of burn-in."""
    return state.detectors[0] if state.detectors[0] in (GIVEN, BURN_IN) else None


def write_results(state: RunState) -> dict[str, Any]:
    """Returns the content of results.json."""
    folder, tests = state.folder, state.data.tests
    figures = {name: dict(row) for name, row in state.judgements.items()}
    results: dict[str, Any] = {"before": None, "after": None}
    files: dict[Any, Any] = {folder.results: results}
    if tests:
        scores = cache(lambda name: score(state.detector(name), tests.values()))
        results["after"] = headline(scores(state.chosen)[0])
        if shared := count_shared(next(iter(tests.values())), state.data.views["source"]):
            results["after"]["images_in_source"] = shared
        if before := detector_before(state):
            results["before"] = headline(scores(before)[0])
        for name, row in figures.items():
            row |= {key: scores(name)[0]["bbox"][key] for key in ("AP", "AP50")}
        files[folder.path / "scores.json"] = dict(zip(tests, scores(state.chosen), strict=True))
    if figures:
        files[folder.selection] = {"chosen": state.chosen, "candidates": figures}
    for file, content in files.items() if comm.is_main_process() else ():
        if tests or not file.exists():  # resuming with no test set keeps earlier scores
            write_json(file, content)
    comm.synchronize()  # every rank may read the result next
    return results
