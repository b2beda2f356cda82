"""What a finished run scores. The test sets are read here, after the result has been saved."""

from functools import cache, partial
from typing import Any

from detectron2.utils import comm

from ..data.duplicates import count_shared
from ..evaluation.scoring import Scores, detect_for_scoring, headline, score_detector
from ..files import write_json
from .state import RunState


def _score(state: RunState, name: str) -> list[dict[str, Scores]]:
    trained, (first, *others) = state.detector(name), state.data.tests.values()
    state.tested[name] = detect_for_scoring(trained, first)
    return [
        score_detector(trained, first, state.tested[name]),
        *(score_detector(trained, t) for t in others),
    ]


def write_results(state: RunState) -> dict[str, Any]:
    """Returns the content of results.json."""
    folder, tests = state.folder, state.data.tests
    figures = {name: dict(row) for name, row in state.judgements.items()}
    results: dict[str, Any] = {"before": None, "after": None, "verdict": state.verdict}
    files: dict[Any, Any] = {folder.results: results}
    if tests:
        scores = cache(partial(_score, state))
        results["after"] = headline(scores(state.chosen)[0])
        if shared := count_shared(next(iter(tests.values())), state.data.labelled):
            results["after"]["images_in_source"] = shared
        if before := state.before:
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
