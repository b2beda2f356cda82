"""The stage that trains a second detector, to label the target where the first cannot. That is a
run of its own, on the budget of the round that it replaces."""

import logging
from collections.abc import Callable
from functools import cache

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm

from ...checkpoint.building import Trained
from ...config.io import derive, flatten, load_config
from ...errors import InputError
from ...files import read_json
from ...labelling import OwnDetector, SecondDetector
from ...labelling.consistency import judge, judged_count
from ...labelling.trust import LEAST_SKILL
from ..run_data import RunData
from ..run_folder import Arrays
from ..state import RunState
from ..timing import Timings
from .base import Cost, Stage

logger = logging.getLogger(__name__)
_TRAINING_SHARE = 0.5  # of its time; the rest goes on labelling
_INHERITED = (
    *("SEED", "INPUT.RANDOM_FLIP", "MODEL.DEVICE", "MODEL.PRECISION", "MODEL.FAST_CPU_CONV"),
    *("DATALOADER.NUM_WORKERS", "DATALOADER.AUTO_WORKERS"),
    *("SOLVER.ACCUMULATE", "SOLVER.IMS_PER_BATCH"),
)


class TrainLabeller(Stage):
    """The first round that may label decides, if another follows to use the labeller."""

    def validate(self, state: RunState) -> None:
        if self.cfg.ADAPT.LABELLER.CONFIG:
            load_config(self.cfg.ADAPT.LABELLER.CONFIG)

    def estimate(self, state: RunState, timings: Timings) -> Cost:
        decides = bool(self.cfg.ADAPT.LABELLER.CONFIG) and state.trained_labellers is None
        decides &= self.has_a_later_round and not state.outside.knows.any()
        state.trained_labellers, each = [], 2 * decides * timings.augmented_detection
        return lambda steps, _: each * judged_count(steps)

    def run(self, state: RunState) -> None:
        options, name, this = self.cfg.ADAPT.LABELLER, self.slot.name, state.round
        if state.trained_labellers is not None or not (this and this.trust.own.any()):
            return
        state.trained_labellers = []
        alone = not this.trust.others.any()
        long_enough = len(self.slot.steps) >= options.MIN_STEPS
        if not (options.CONFIG and alone and long_enough and self.has_a_later_round):
            return

        @cache
        def training() -> Callable[[], Trained]:
            source_alone = RunData({"source": state.source(holding_out=True)}, {})
            return state.prepare_run(self._config(state), source_alone)

        def decide() -> Arrays:
            needed = self._is_needed(state)
            try:
                if needed:
                    training()
            except InputError as error:
                logger.warning("Going on without the labeller. %s", error)
                needed = False
            return {"needed": np.array(all(comm.all_gather(needed)))}

        @cache
        def labeller() -> SecondDetector:
            logger.info("A labeller takes the place of %s.", name)
            return SecondDetector(training()())

        def examine() -> Arrays:
            return {"useful": np.array(self._is_useful(labeller(), state))}

        if state.folder.remembered(name, "decision", decide)["needed"]:
            state.spent.add(name)
            if state.folder.remembered(name, "examination", examine)["useful"]:
                state.trained_labellers.append(labeller())

    def _is_needed(self, state: RunState) -> bool:
        """Whether the detector is too inconsistent on the target to label it alone."""
        own, views = state.detector(), state.data.views
        at_home, away = (
            judge(own, images.sample(judged_count(state.cfg.SOLVER.MAX_ITER))).consistency
            for images in (views["source"].with_objects(), views["target"])
        )
        message = "Augmentation consistency: %.0f on the source, %.0f on the target."
        logger.info(message, at_home, away)
        return away < self.cfg.ADAPT.LABELLER.BELOW * max(at_home, 1)

    def _config(self, state: RunState) -> CfgNode:
        minutes, sizes = read_json(state.folder.plan)["minutes"], self.cfg.INPUT  # 0 with steps
        sides = [side for side in (sizes.MIN_SIZE_TEST, *sizes.TRAIN_SIZE) if side]  # SSD's is 0
        settings = {
            "OUTPUT_DIR": state.folder.labeller,
            "INPUT.MIN_SIZE_TEST": min(sides),
            "SOLVER.MAX_ITER": len(self.slot.steps),
            "SOLVER.MINUTES": _TRAINING_SHARE * self.slot.share * minutes,
        }
        inherited = {key: flatten(self.cfg)[key] for key in _INHERITED}
        return derive(load_config(self.cfg.ADAPT.LABELLER.CONFIG), inherited | settings)

    def _is_useful(self, labeller: SecondDetector, state: RunState) -> bool:
        """Not if it is much worse than the detector: coarse maps miss some kinds of object."""
        source = state.held_out or state.data.views["source"].with_objects()
        known = source.sample(judged_count(state.cfg.SOLVER.MAX_ITER) // 2)
        present = np.array([*known.class_counts().values()]) > 0
        theirs, ours = (
            each.examine(known)[present].mean()
            for each in (labeller, OwnDetector(state.detector()))
        )
        message = "AP50 on the source: %.0f for the labeller, %.0f for the detector."
        logger.info(message, theirs, ours)
        if not (useful := bool(theirs >= LEAST_SKILL * ours)):
            logger.info("The labeller is not used.")
        return useful
