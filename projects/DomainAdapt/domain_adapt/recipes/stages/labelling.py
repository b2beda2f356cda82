"""The stages that open a round of self-training: who may label the target, and its pseudo-labels.

They are made once a round, so that a step costs no more than one of source-only training.
"""

import logging
from dataclasses import replace
from itertools import compress

import numpy as np

from ...errors import listing
from ...inference.detections import DETECTION, take_images
from ...labelling import OwnDetector
from ...labelling.choice_of_images import most_detailed
from ...labelling.fusion import Fusion
from ...labelling.thresholds import as_pseudo_labels
from ...labelling.trust import KNOWS_A_CLASS, Trust, assign_classes
from ..examiner import figures
from ..run_data import describe
from ..run_folder import Arrays
from ..state import Round, RunState
from ..timing import Timings, timed
from .base import Cost, Stage

logger = logging.getLogger(__name__)
_FEWEST_HELD_OUT, _MOST_HELD_OUT = 12, 32  # of the labelled target images
_SHOWINGS = 8  # of a stage's images, half are pseudo-labelled, and each of those comes four times


class _LabellingStage(Stage):
    def validate(self, state: RunState) -> None:
        state.data.require("target")

    def _count(self, steps: float, state: RunState) -> int:
        """How many target images to label for so many steps."""
        wanted = int(steps) * self.cfg.SOLVER.IMS_PER_BATCH // _SHOWINGS
        return min(len(state.data.views["target"]), max(1, wanted))

    def _draw(self, available: int, count: int) -> np.ndarray:
        rng = np.random.default_rng([self.cfg.SEED, self.slot.steps.start])
        return np.sort(rng.permutation(available)[:count])


class RunOutsideLabellers(_LabellingStage):
    """They label once, for all the rounds."""

    @property
    def _share(self) -> float:
        return sum(slot.share for slot in self.slots if slot.is_a_round)

    def estimate(self, state: RunState, timings: Timings) -> Cost:
        useful = list(compress(state.outside.all, state.outside.knows.any(axis=1)))
        images = state.data.views["target"].sample(2)
        each = timed(lambda: [labeller(images) for labeller in useful]) / len(images)
        return lambda steps, _: each * sum(self._counts(steps, state))

    def _counts(self, total_steps: int, state: RunState) -> tuple[int, int]:
        """The images to label for training, and for the verdict. A detector comes closer to the
        boxes that it trains on even as it gets worse."""
        target = len(state.data.views["target"])
        count = target if state.outside.are_free else self._count(self._share * total_steps, state)
        held_out = 0 if state.guards_its_start else min(count // 4, _MOST_HELD_OUT)
        held_out *= held_out >= _FEWEST_HELD_OUT
        return min(count, target - held_out), held_out

    def run(self, state: RunState) -> None:
        outside, target = state.outside, state.data.views["target"]

        def label() -> Arrays:
            count, held_out = self._counts(state.cfg.SOLVER.MAX_ITER, state)
            rows, count = np.arange(len(target)), count + held_out
            if not outside.are_free:  # a pass costs the same, whatever it finds
                rows = most_detailed(target, self._draw(len(target), 2 * count), count)
            saved = {"ap50": outside.ap50, "rows": rows}
            saved["held_out"] = np.linspace(0, len(rows) - 1, held_out).astype(int)  # of those rows
            for index, labeller in enumerate(outside.all):
                saved[f"found_{index}"] = np.empty(0, DETECTION)
                if outside.knows[index].any():
                    logger.info("Labelling %d target images with %s.", len(rows), labeller.name)
                    saved[f"found_{index}"] = labeller(target.take(rows))
            return saved

        state.outside_labels = state.folder.remembered(self.slot.name, "labellers", label)


class ExamineLabellers(_LabellingStage):
    """Pseudo-labels teach their maker's mistakes. So a class is labelled only once a labeller has
    shown, on source images that it did not train on, that it finds that class well."""

    def _is_too_short(self, total_steps: int, others: np.ndarray) -> bool:
        """Whether no other labeller knows a class, and the detector never gets old enough to."""
        last_round = [slot for slot in self.slots if slot.is_a_round][-1]
        before = sum(slot.share for slot in self.slots[: self.slots.index(last_round)])
        is_young = round(before * total_steps) < self.cfg.ADAPT.LABEL_AFTER
        return is_young and bool((others < KNOWS_A_CLASS).all())

    def estimate(self, state: RunState, timings: Timings) -> Cost:
        examined = 0 if state.guards_its_start else len(state.held_out)
        seconds, others = examined * timings.detection, state.outside.ap50
        return lambda steps, _: 0 if self._is_too_short(steps, others) else seconds

    def run(self, state: RunState) -> None:
        names = np.array(state.data.class_names)
        own, least = np.zeros(len(names)), 0.0
        others = state.outside_labels["ap50"] if state.outside_labels else np.empty((0, len(names)))
        if state.guards_its_start:  # it labels as an outside labeller, or not at all
            state.round = Round(assign_classes(own, others, state.outside.pretrained, 1))
            return
        if state.cfg.ADAPT.GUARD.HELD_OUT:
            if self._is_too_short(state.cfg.SOLVER.MAX_ITER, others):
                message = "The budget is too short to label in, so %s trains on the source alone."
                logger.info(message, self.slot.name)
                state.round = Round(Trust(own > 0, np.zeros_like(others)))
                return

            def examine() -> Arrays:
                return {"ap50": OwnDetector(state.detector()).examine(state.held_out)}

            own = state.folder.remembered(self.slot.name, "held_out", examine)["ap50"]
            least, message = self.cfg.ADAPT.GUARD.MIN_AP50, "AP50 on %d held-out source images: %s."
            logger.info(message, len(state.held_out), figures(names, own))
        trust = assign_classes(own, others, state.outside.pretrained, least)
        for labeller, votes in zip(state.outside.all, trust.others, strict=True):
            if votes.any():
                logger.info("%s labels %s.", labeller.name, listing(names[votes > 0]))
        if not trust.classes.any():
            message = "Pseudo-labels need %g, so %s trains on the source alone."
            logger.info(message, least, self.slot.name)
        elif not trust.classes.all():
            message = "Pseudo-labels need %g, so there are none of %s."
            logger.info(message, least, listing(names[~trust.classes]))
        state.round = Round(trust)


class LabelTarget(_LabellingStage):
    def estimate(self, state: RunState, timings: Timings) -> Cost:
        outside, share = state.outside, self.slot.share
        needed = not (state.guards_its_start or outside.knows[outside.pretrained].any(axis=0).all())
        each = needed * timings.augmented_detection
        return lambda steps, _: each * self._count(share * steps, state)

    def run(self, state: RunState) -> None:
        if not (this := state.round):
            return
        trust, is_young = this.trust, state.steps_of(self.slot).start < self.cfg.ADAPT.LABEL_AFTER
        if is_young and not state.trained_labellers:
            trust = trust._replace(own=trust.own & trust.others.any(axis=0))
        if not trust.classes.any():
            return
        saved = state.folder.remembered(self.slot.name, "labels", lambda: self._label(state, trust))
        images = state.data.views["target"].take(saved["rows"])
        images = as_pseudo_labels(
            images, saved["found"], state.data.class_names, self.cfg.ADAPT.TEACHER
        )
        if not len(images.objects):
            logger.warning("Nothing was found in the target, so this stage trains on the source.")
            return
        if not state.trained_labellers:
            # A detector that learnt its own boxes' edges would fix its early errors in place.
            images.boxes["class_only"] = ~trust.others.any(axis=0)[images.boxes["label"]]
        if not trust.classes.all():
            images = replace(images, labelled_for=np.tile(trust.classes, (len(images), 1)))
        # Where nothing was found, any object would be taught as background.
        this.pseudo_labelled = images.with_objects()
        names = [each.name for each in compress(state.outside.all, trust.others.any(axis=1))]
        if trust.own.any():
            names += ["the run's detector", *["a second detector"] * bool(state.trained_labellers)]
        state.labellers |= dict.fromkeys(names)
        logger.info("Model-labelled target: %s", describe(this.pseudo_labelled))

    def _label(self, state: RunState, trust: Trust) -> Arrays:
        target, fusion = state.data.views["target"], Fusion()
        outside = state.outside_labels if trust.others.any() else None
        rows = outside["rows"] if outside else np.arange(len(target))
        usable = np.setdiff1d(np.arange(len(rows)), outside.get("held_out", []) if outside else [])
        count = self._count(len(self.slot.steps), state) if trust.own.any() else len(usable)
        drawn = usable[self._draw(len(usable), count)]
        if outside:
            for index, labeller in enumerate(state.outside.all):
                found = take_images(outside[f"found_{index}"], drawn)
                fusion.add(found, labeller.weight * trust.others[index])
        if trust.own.any():
            for detector in OwnDetector(state.detector()), *(state.trained_labellers or []):
                detector.vote(target.take(rows[drawn]), fusion, trust.own)
        return {"rows": rows[drawn], "found": fusion.result()}
