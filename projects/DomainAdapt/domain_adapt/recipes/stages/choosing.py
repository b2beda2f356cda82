"""The last stage: which detector is the result."""

import logging
from functools import cached_property

import numpy as np
from detectron2.utils import comm

from ...checkpoint.weights import save_detector
from ...inference.detecting import detection_table
from ...labelling.consistency import Consistency, choose, judged_count
from ...labelling.noise import CLEAR, Score, gain_with_error, score_on
from ...labelling.trust import KNOWS_A_CLASS
from ..state import GIVEN, RunState
from ..timing import Timings
from .base import Cost, Stage

logger = logging.getLogger(__name__)
_FEWEST_HELD_OUT = 4
_FEWEST_TARGET = 30  # for consistency alone to show a gain


def _source_images(state: RunState) -> int:
    """For each target image that is judged. It takes more to show a gain than to rank."""
    return 3 if state.guards_its_start else 1


class ChooseResult(Stage):
    """The last detector or, with ADAPT.SELECT, the best by evidence that needs no target label."""

    def validate(self, state: RunState) -> None:
        if state.cfg.ADAPT.SELECT:
            state.data.require("target")

    def estimate(self, state: RunState, timings: Timings) -> Cost:
        each = timings.augmented_detection if state.cfg.ADAPT.SELECT else 0.0
        each *= 1 + _source_images(state) / 2  # two plain passes take about as long as `each`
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
        evidence = _Evidence(state)
        if state.guards_its_start and not evidence.shows_a_gain(GIVEN, state.candidates[-1]):
            logger.info("That is no clear gain. Keeping %s.", GIVEN)
            return GIVEN
        judgements = {name: each.judgement for name, each in evidence.on_target.items()}
        chosen = choose(judgements, evidence.source_ap50)
        state.judgements = {
            name: each._asdict() | {"source_AP50": evidence.source_ap50[name]}
            for name, each in judgements.items()
        }
        shown = ", ".join(f"{name} {each.consistency:.0f}" for name, each in judgements.items())
        logger.info("Augmentation consistency on the target: %s. Keeping %s.", shown, chosen)
        return chosen


class _Evidence:
    """Each candidate's AP50 on source images, and its consistency on target ones."""

    def __init__(self, state: RunState) -> None:
        self._state, count = state, judged_count(state.cfg.SOLVER.MAX_ITER)
        self._are_unseen = len(state.held_out) >= _FEWEST_HELD_OUT
        source = state.held_out if self._are_unseen else state.data.views["source"].with_objects()
        self._source = source.sample(_source_images(state) * count)
        self._target = state.data.views["target"].sample(count)
        self._on_source = {name: self._score_on_source(name) for name in state.candidates}
        rows = np.arange(len(self._source))
        self.source_ap50 = {name: score(rows) for name, score in self._on_source.items()}

    def _score_on_source(self, name: str) -> Score:
        trained = self._state.detector(name, one_pass=True)
        found = detection_table(trained.cfg, trained.detector, self._source)
        return score_on(self._source, found, "AP50")

    @cached_property
    def on_target(self) -> dict[str, Consistency]:
        return {
            name: Consistency(self._state.detector(name, one_pass=True), self._target)
            for name in self._state.candidates
        }

    def shows_a_gain(self, start: str, tuned: str) -> bool:
        """By more than noise: on held-out source images or, after training on pseudo-labels, on the
        target with no clear loss on the source. Where too few source images are held out, others
        serve, but only to replace a start that finds next to nothing."""
        count, message = len(self._source), "Training changed %s by %+.1f, give or take %.1f."
        gain, noise = gain_with_error(self._on_source[start], self._on_source[tuned], count)
        logger.info(message, f"AP50 on {count} source images", gain, noise)
        if gain > CLEAR * noise and (self._are_unseen or self.source_ap50[start] < KNOWS_A_CLASS):
            return True
        count, last = len(self._target), self._state.round
        if gain < -CLEAR * noise or count < _FEWEST_TARGET or not (last and last.pseudo_labelled):
            return False
        before, after = (self.on_target[name].score for name in (start, tuned))
        gain, noise = gain_with_error(before, after, count)
        logger.info(message, f"augmentation consistency on {count} target images", gain, noise)
        return gain > CLEAR * noise
