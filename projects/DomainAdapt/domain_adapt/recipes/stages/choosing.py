"""The last stage: which detector is the result."""

import logging
from collections.abc import Callable

import numpy as np
from detectron2.utils import comm

from ...checkpoint.weights import save_detector
from ...inference.detecting import detection_table
from ...labelling.consistency import choose, judge, judged_count
from ...labelling.noise import CLEAR, score_on, with_error
from ...labelling.trust import KNOWS_A_CLASS
from ..state import GIVEN, RunState
from ..timing import Timings
from .base import Cost, Stage

logger = logging.getLogger(__name__)
_FEWEST_HELD_OUT = 4
_SOURCE_IMAGES = 3  # for each target image that is judged


class ChooseResult(Stage):
    """The last detector or, with ADAPT.SELECT, the best by evidence that needs no target label."""

    def validate(self, state: RunState) -> None:
        if state.cfg.ADAPT.SELECT:
            state.data.require("target")

    def estimate(self, state: RunState, timings: Timings) -> Cost:
        each = timings.augmented_detection if state.cfg.ADAPT.SELECT else 0.0
        each *= 1 + _SOURCE_IMAGES / 2  # two plain passes take about as long as `each`
        counts = {True: len(self.slots), False: 1}
        if state.guards_its_start:
            return lambda steps, _: 2 * each * judged_count(steps)
        return lambda steps, labelling: counts[labelling] * each * judged_count(steps)

    def run(self, state: RunState) -> None:
        state.chosen = self._choose(state) if state.cfg.ADAPT.SELECT else state.candidates[-1]
        if comm.is_main_process():
            result = state.detector(state.chosen)
            save_detector(state.folder.final_model, result.detector, state.cfg, result.class_names)
            state.folder.save_detector_config(state.cfg)

    def _choose(self, state: RunState) -> str:
        count = judged_count(state.cfg.SOLVER.MAX_ITER)
        source = state.held_out if _has_held_out(state) else state.data.views["source"]
        known = source.with_objects().sample(_SOURCE_IMAGES * count)
        scores = {}
        for name in state.candidates:
            each = state.detector(name, one_pass=True)
            scores[name] = score_on(known, detection_table(each.cfg, each.detector, known), "AP50")
        rows = np.arange(len(known))
        if state.guards_its_start and not _gained(state, scores, rows):
            logger.info("That is no clear gain. Keeping %s.", GIVEN)
            return GIVEN

        images = state.data.views["target"].sample(count)
        judgements = {n: judge(state.detector(n, one_pass=True), images) for n in state.candidates}
        source_ap50 = {name: score(rows) for name, score in scores.items()}
        chosen = choose(judgements, source_ap50)
        state.judgements = {
            name: each._asdict() | {"source_AP50": source_ap50[name]}
            for name, each in judgements.items()
        }
        shown = ", ".join(f"{name} {each.consistency:.0f}" for name, each in judgements.items())
        logger.info("Augmentation consistency on the target: %s. Keeping %s.", shown, chosen)
        return chosen


def _has_held_out(state: RunState) -> bool:
    return len(state.held_out) >= _FEWEST_HELD_OUT


def _gained(
    state: RunState, scores: dict[str, Callable[[np.ndarray], float]], rows: np.ndarray
) -> bool:
    """Whether training beat its start on held-out source images, by more than noise. Where too few
    are held out, others serve, but only to replace a start that finds next to nothing."""
    before, after = scores[GIVEN], scores[state.candidates[-1]]
    gain, noise = with_error(lambda some: after(some) - before(some), len(rows))
    message = "Training changed AP50 on %d source images by %+.1f, give or take %.1f."
    logger.info(message, len(rows), gain, noise)
    return (_has_held_out(state) or before(rows) < KNOWS_A_CLASS) and gain > CLEAR * noise
