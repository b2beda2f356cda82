"""The last stage: which detector is the result."""

import logging

from detectron2.utils import comm

from ...checkpoint.weights import save_detector
from ...labelling.consistency import choose, judge, judged_count
from ..state import RunState
from ..timing import Timings
from .base import Cost, Stage

logger = logging.getLogger(__name__)


class ChooseResult(Stage):
    """The last detector or, with ADAPT.SELECT, the best by the target's images alone."""

    def validate(self, state: RunState) -> None:
        if state.cfg.ADAPT.SELECT:
            state.data.require("target")

    def estimate(self, state: RunState, timings: Timings) -> Cost:
        each = timings.augmented_detection if state.cfg.ADAPT.SELECT else 0.0
        counts = {True: len(self.slots), False: 1}
        return lambda steps, labelling: counts[labelling] * each * judged_count(steps)

    def run(self, state: RunState) -> None:
        state.chosen = state.candidates[-1]
        if state.cfg.ADAPT.SELECT:
            images = state.data.views["target"].sample(judged_count(state.cfg.SOLVER.MAX_ITER))
            judgements = {name: judge(state.detector(name), images) for name in state.candidates}
            state.chosen = choose(judgements)
            state.judgements = {name: each._asdict() for name, each in judgements.items()}
            shown = ", ".join(f"{name} {each.consistency:.0f}" for name, each in judgements.items())
            message = "Augmentation consistency on the target: %s. Keeping %s."
            logger.info(message, shown, state.chosen)
        if comm.is_main_process():
            result = state.detector(state.chosen)
            save_detector(state.folder.final_model, result.detector, state.cfg, result.class_names)
            state.folder.save_detector_config(state.cfg)
