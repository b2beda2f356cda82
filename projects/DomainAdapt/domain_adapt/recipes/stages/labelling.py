"""The stages that open a round of self-training: who may label the target, and its pseudo-labels.

They are made once a round, so that a step costs no more than one of source-only training.
"""

import logging
from dataclasses import replace

import numpy as np

from ...errors import listing
from ...labelling import LABELLER_REGISTRY, Labeller, OwnDetector, label_images
from ...labelling.examining import class_ap50, keep_the_able
from ...labelling.thresholds import as_pseudo_labels
from ...plugins import look_up
from ..run_data import describe
from ..run_folder import Arrays
from ..state import Round, RunState
from ..timing import Timings, timed
from .base import Cost, Stage

logger = logging.getLogger(__name__)
_SHOWINGS = 8  # of a stage's images, half are pseudo-labelled, and each of those comes four times


def configured_labellers(stage: Stage, state: RunState) -> list[Labeller]:
    names = stage.cfg.ADAPT.LABELLERS
    kinds = [look_up("ADAPT.LABELLERS", name, LABELLER_REGISTRY) for name in names]
    return [kind(stage.cfg, state.data.class_names) for kind in kinds]


def _seconds_an_image(labellers: list[Labeller], state: RunState) -> float:
    images = state.data.require("target").sample(2)
    return timed(lambda: [each(images) for each in labellers]) / len(images)


class ExamineLabellers(Stage):
    """Pseudo-labels teach their maker's mistakes. So a class is labelled only once a labeller has
    shown, on source images that it did not train on, that it finds that class well."""

    def validate(self, state: RunState) -> None:
        state.data.require("target")
        configured_labellers(self, state)

    def estimate(self, state: RunState, timings: Timings) -> Cost:
        others = _seconds_an_image(configured_labellers(self, state), state)
        seconds = len(state.held_out) * (timings.augmented_detection / 2 + others)
        return lambda *_: seconds

    def run(self, state: RunState) -> None:
        names, guard = np.array(state.data.class_names), self.cfg.ADAPT.GUARD
        labellers = [OwnDetector(state.detector()), *configured_labellers(self, state)]
        trusted = np.ones(len(names), bool)
        if state.cfg.ADAPT.GUARD.HELD_OUT:

            def examine() -> Arrays:
                return {"ap50": np.array([class_ap50(each, state.held_out) for each in labellers])}

            ap50 = state.folder.remembered(self.slot.name, "held_out", examine)["ap50"]
            for labeller, row in zip(labellers, ap50, strict=True):
                figures = listing(f"{name} {ap:.0f}" for name, ap in zip(names, row, strict=True))
                message = "AP50 of %s on %d held-out source images: %s."
                logger.info(message, labeller.name, len(state.held_out), figures)
            trusted = ap50.max(axis=0) >= guard.MIN_AP50
            labellers = keep_the_able(labellers, ap50[:, trusted])
            if not trusted.any():
                message = "Pseudo-labels need %g, so %s trains on the source alone."
                logger.info(message, guard.MIN_AP50, self.slot.name)
            elif not trusted.all():
                message = "Pseudo-labels need %g, so there are none of %s."
                logger.info(message, guard.MIN_AP50, listing(names[~trusted]))
        state.round = Round(labellers, trusted)


class LabelTarget(Stage):
    def _count(self, steps: int, state: RunState) -> int:
        wanted = steps * self.cfg.SOLVER.IMS_PER_BATCH // _SHOWINGS
        return min(len(state.data.views["target"]), max(1, wanted))

    def validate(self, state: RunState) -> None:
        state.data.require("target")

    def estimate(self, state: RunState, timings: Timings) -> Cost:
        others = _seconds_an_image(configured_labellers(self, state), state)
        each, share = timings.augmented_detection + others, self.slot.share
        return lambda steps, labelling: labelling * each * self._count(int(share * steps), state)

    def run(self, state: RunState) -> None:
        if not (this := state.round) or not this.trusted.any():
            return
        labellers = [*this.labellers, *(state.trained_labellers or [])]
        unaided = all(isinstance(each, OwnDetector) for each in labellers)
        if unaided and self.slot.steps.start + state.extra_steps < self.cfg.ADAPT.LABEL_AFTER:
            return
        target = state.data.views["target"]

        def label() -> Arrays:
            rng = np.random.default_rng([self.cfg.SEED, self.slot.steps.start])
            rows = np.sort(rng.permutation(len(target))[: self._count(len(self.slot.steps), state)])
            return {"rows": rows, "found": label_images(labellers, target.take(rows))}

        saved = state.folder.remembered(self.slot.name, "labels", label)
        found = saved["found"][this.trusted[saved["found"]["label"]]]
        images = as_pseudo_labels(
            target.take(saved["rows"]), found, state.data.class_names, self.cfg.ADAPT.TEACHER
        )
        if not len(images.objects):
            logger.warning("Nothing was found in the target, so this stage trains on the source.")
            return
        # A detector that learnt its own boxes' edges would fix its early errors in place.
        images.boxes["class_only"] = unaided
        if not this.trusted.all():
            images = replace(images, labelled_for=np.tile(this.trusted, (len(images), 1)))
        # Where nothing was found, any object would be taught as background.
        this.pseudo_labelled = images.with_objects()
        logger.info("Model-labelled target: %s", describe(this.pseudo_labelled))
