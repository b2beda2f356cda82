"""The last stage: which detector is the result."""

import logging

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
        if state.guards_its_start:  # two plain passes take about as long as `each`
            return lambda steps, _: (2 + _SOURCE_IMAGES) * each * judged_count(steps)
        counts = {True: len(self.slots), False: 1}
        return lambda steps, labelling: counts[labelling] * each * judged_count(steps)

    def run(self, state: RunState) -> None:
        state.chosen = state.candidates[-1]
        if state.cfg.ADAPT.SELECT and state.guards_its_start and not self._gained(state):
            logger.info("That is no clear gain. Keeping %s.", GIVEN)
            state.chosen = GIVEN
        elif state.cfg.ADAPT.SELECT:
            self._choose_by_the_target(state)
        if comm.is_main_process():
            result = state.detector(state.chosen)
            save_detector(state.folder.final_model, result.detector, state.cfg, result.class_names)
            state.folder.save_detector_config(state.cfg)

    def _gained(self, state: RunState) -> bool:
        """Whether training beat its start on held-out source images, by more than noise. Where too
        few are held out, others serve, but only to replace a start that finds next to nothing."""
        are_unseen = len(state.held_out) >= _FEWEST_HELD_OUT
        source = state.held_out if are_unseen else state.data.views["source"].with_objects()
        known = source.sample(_SOURCE_IMAGES * judged_count(state.cfg.SOLVER.MAX_ITER))
        before, after = (
            score_on(known, detection_table(each.cfg, each.detector, known), "AP50")
            for each in (state.detector(name, one_pass=True) for name in (GIVEN, state.chosen))
        )
        gain, noise = with_error(lambda rows: after(rows) - before(rows), len(known))
        message = "Training changed AP50 on %d source images by %+.1f, give or take %.1f."
        logger.info(message, len(known), gain, noise)
        counts = are_unseen or before(np.arange(len(known))) < KNOWS_A_CLASS
        return counts and gain > CLEAR * noise

    def _choose_by_the_target(self, state: RunState) -> None:
        images = state.data.views["target"].sample(judged_count(state.cfg.SOLVER.MAX_ITER))
        judgements = {n: judge(state.detector(n, one_pass=True), images) for n in state.candidates}
        state.chosen = choose(judgements)
        state.judgements = {name: each._asdict() for name, each in judgements.items()}
        shown = ", ".join(f"{name} {each.consistency:.0f}" for name, each in judgements.items())
        logger.info("Augmentation consistency on the target: %s. Keeping %s.", shown, state.chosen)
