"""The last stage: which detector is the result."""

import logging

from detectron2.utils import comm

from ...checkpoint.weights import save_detector
from ...labelling.consistency import choose, judged_count
from ...labelling.noise import CLEAR, gain_with_error
from ...labelling.trust import KNOWS_A_CLASS
from ..evidence import Evidence, source_images
from ..fitting_pretrained import is_pretrained
from ..state import GIVEN, RunState
from ..timing import Timings
from ..verdict import reach_verdict
from .base import Cost, Stage

logger = logging.getLogger(__name__)
_FEWEST_TARGET = 30  # for consistency alone to show a gain
_FEWEST_SEARCHED, _MOST_SEARCHED, _VIEWS_A_SEARCH = 100, 300, 16
_CLOSING_SECONDS = 3.0  # for the report, and for Python to exit
_MOST_REVIEWED, _VIEWS_A_REVIEW = 64, 24  # so that the verdict costs a tenth of training at most


class ChooseResult(Stage):
    """The last detector or, with ADAPT.SELECT, the best by evidence that needs no target label."""

    def validate(self, state: RunState) -> None:
        if state.cfg.ADAPT.SELECT:
            state.data.require("target")

    def estimate(self, state: RunState, timings: Timings) -> Cost:
        each = timings.augmented_detection + source_images(state) * timings.detection
        building = timings.building

        def cost(steps: int, so_far: RunState) -> float:
            count, reviewed = judged_count(steps), _reviewed_count(state, steps)
            compared = self._candidates(so_far) if state.cfg.ADAPT.SELECT else 0
            images = compared * count + 2 * reviewed
            if compared <= 2 or reviewed == count:
                images = max(compared, 2) * reviewed
            agreeing = 2 * len((so_far.outside_labels or {}).get("held_out", []))
            passes = (agreeing + _searched_count(state, steps)) * timings.detection
            return each * images + passes + (compared + 3) * building + _CLOSING_SECONDS

        return cost

    def _candidates(self, so_far: RunState) -> int:
        """How many there will be, at most."""
        to_come = sum(slot.name not in {*so_far.detectors, *so_far.spent} for slot in self.slots)
        stays_plain = to_come == 1 and so_far.round and not so_far.round.trust.classes.any()
        if stays_plain and not so_far.has_seen_target:
            return 1 + (GIVEN in so_far.candidates)
        return len(so_far.candidates) + to_come

    def run(self, state: RunState) -> None:
        reviewed = _reviewed_count(state, steps := state.cfg.SOLVER.MAX_ITER)
        # The verdict reads two detectors on more images. A choice of two can share that work.
        count = judged_count(steps) if len(state.candidates) > 2 else reviewed
        evidence, state.chosen = Evidence(state, count), state.candidates[-1]
        if state.cfg.ADAPT.SELECT:
            state.chosen = _choose(state, evidence)
        if reviewed > count:
            evidence = Evidence(state, reviewed)
        if state.cfg.ADAPT.SELECT and _is_unproven(state, evidence):
            logger.info("With no true labels, that is no clear gain. Keeping %s.", GIVEN)
            state.chosen = GIVEN
        state.thresholds = evidence.thresholds(state.chosen)
        before = state.before or state.chosen
        state.most_changed, state.found_there = evidence.most_changed(before, state.chosen)
        if "target" in state.data.views:
            searched = _searched_count(state, steps)
            state.to_label = evidence.worth_labelling(state.chosen, state.thresholds, searched)
        state.verdict = reach_verdict(state, evidence)
        if comm.is_main_process():
            result = state.detector(state.chosen)
            save_detector(state.folder.final_model, result.detector, result.cfg, result.class_names)
            state.folder.save_detector_config(result.cfg)


def _reviewed_count(state: RunState, steps: int) -> int:
    """The images that the verdict reads."""
    affordable = min(steps * state.cfg.SOLVER.IMS_PER_BATCH // _VIEWS_A_REVIEW, _MOST_REVIEWED)
    return max(judged_count(steps), 0 if is_pretrained(state.cfg) else affordable)


def _searched_count(state: RunState, steps: int) -> int:
    """The target images among which to find those worth labelling; 0 for the verdict's own."""
    affordable = min(steps * state.cfg.SOLVER.IMS_PER_BATCH // _VIEWS_A_SEARCH, _MOST_SEARCHED)
    count = min(affordable, len(state.data.views.get("target", ())))
    return 0 if is_pretrained(state.cfg) or count < _FEWEST_SEARCHED else count


def _choose(state: RunState, evidence: Evidence) -> str:
    if state.guards_its_start and state.cfg.SOLVER.MAX_ITER == 1:  # not worth judging
        return GIVEN
    if state.guards_its_start and not _shows_a_gain(state, evidence, GIVEN, state.candidates[-1]):
        logger.info("That is no clear gain. Keeping %s.", GIVEN)
        return GIVEN
    judgements, source_ap50 = {}, {}
    for name in state.candidates:
        judgements[name] = evidence.on_target(name).judgement
        source_ap50[name] = evidence.source_ap50(name)
        state.judgements[name] = judgements[name]._asdict() | {"source_AP50": source_ap50[name]}
    chosen = choose(judgements, source_ap50)
    shown = ", ".join(f"{name} {each.consistency:.0f}" for name, each in judgements.items())
    logger.info("Augmentation consistency on the target: %s. Keeping %s.", shown, chosen)
    return chosen


def _is_unproven(state: RunState, evidence: Evidence) -> bool:
    """With no true labels, a detector can grow more consistent as it forgets a class. So the user's
    own is replaced only on a clear gain, best of all against an outside labeller."""
    is_theirs = GIVEN in state.candidates and not state.guards_its_start
    if not (state.data.source_is_model_labelled and is_theirs and state.chosen != GIVEN):
        return False
    if agreement := evidence.agreement(GIVEN, state.chosen):
        return agreement[0] <= CLEAR * agreement[1]
    return not _shows_a_gain(state, evidence, GIVEN, state.chosen)


def _shows_a_gain(state: RunState, evidence: Evidence, start: str, tuned: str) -> bool:
    """By more than noise: on held-out source images or, after training on pseudo-labels, on the
    target with no clear loss on the source. Where too few source images are held out, others
    serve, but only to replace a start that finds next to nothing."""
    count, message = len(evidence.source), "Training changed %s by %+.1f, give or take %.1f."
    gain, noise = gain_with_error(evidence.source_score(start), evidence.source_score(tuned), count)
    logger.info(message, f"AP50 on {count} source images", gain, noise)
    can_tell = evidence.source_is_unseen or evidence.source_ap50(start) < KNOWS_A_CLASS
    if gain > CLEAR * noise and can_tell:
        return True
    count, last = len(evidence.target), state.round
    if gain < -CLEAR * noise or count < _FEWEST_TARGET or not (last and last.pseudo_labelled):
        return False
    before, after = (evidence.on_target(name).score for name in (start, tuned))
    gain, noise = gain_with_error(before, after, count)
    logger.info(message, f"augmentation consistency on {count} target images", gain, noise)
    return gain > CLEAR * noise
