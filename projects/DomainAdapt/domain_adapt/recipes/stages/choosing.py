"""The last stage: which detector is the result."""

import logging

from detectron2.utils import comm

from ...checkpoint.weights import save_detector
from ...inference.detecting import detection_table
from ...labelling.consistency import choose, judge, judged_count
from ...labelling.noise import CLEAR, score_on, with_error
from ..state import GIVEN, RunState
from ..timing import Timings
from .base import Cost, Stage

logger = logging.getLogger(__name__)
_FEWEST_HELD_OUT = 4


class ChooseResult(Stage):
    """The last detector or, with ADAPT.SELECT, the best by evidence that needs no target label."""

    def validate(self, state: RunState) -> None:
        if state.cfg.ADAPT.SELECT:
            state.data.require("target")

    def estimate(self, state: RunState, timings: Timings) -> Cost:
        each = timings.augmented_detection if state.cfg.ADAPT.SELECT else 0.0
        if state.guards_its_start:  # two plain passes take about as long as `each`
            return lambda steps, _: each * (2 * judged_count(steps) + self._examined(state, steps))
        counts = {True: len(self.slots), False: 1}
        return lambda steps, labelling: counts[labelling] * each * judged_count(steps)

    def run(self, state: RunState) -> None:
        state.chosen = state.candidates[-1]
        if state.cfg.ADAPT.SELECT and state.guards_its_start and not self._gained(state):
            state.chosen = GIVEN
        elif state.cfg.ADAPT.SELECT:
            self._choose_by_the_target(state)
        if comm.is_main_process():
            result = state.detector(state.chosen)
            save_detector(state.folder.final_model, result.detector, state.cfg, result.class_names)
            state.folder.save_detector_config(state.cfg)

    def _examined(self, state: RunState, steps: int) -> int:
        return min(len(state.held_out), 3 * judged_count(steps))

    def _gained(self, state: RunState) -> bool:
        """Whether training beat its start on held-out source images, by more than noise."""
        if (count := self._examined(state, state.cfg.SOLVER.MAX_ITER)) < _FEWEST_HELD_OUT:
            logger.info("Too few source images are held out to judge by. Keeping %s.", GIVEN)
            return False
        known = state.held_out.sample(count)
        before, after = (
            score_on(known, detection_table(each.cfg, each.detector, known), "AP50")
            for each in (state.detector(name, one_pass=True) for name in (GIVEN, state.chosen))
        )
        gain, noise = with_error(lambda rows: after(rows) - before(rows), count)
        gained = gain > CLEAR * noise
        message = (
            "Training changed AP50 on %d held-out source images by %+.1f, give or take %.1f.%s"
        )
        logger.info(message, count, gain, noise, "" if gained else f" Keeping {GIVEN}.")
        return gained

    def _choose_by_the_target(self, state: RunState) -> None:
        images = state.data.views["target"].sample(judged_count(state.cfg.SOLVER.MAX_ITER))
        judgements = {n: judge(state.detector(n, one_pass=True), images) for n in state.candidates}
        state.chosen = choose(judgements)
        state.judgements = {name: each._asdict() for name, each in judgements.items()}
        shown = ", ".join(f"{name} {each.consistency:.0f}" for name, each in judgements.items())
        logger.info("Augmentation consistency on the target: %s. Keeping %s.", shown, state.chosen)
