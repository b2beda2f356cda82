"""A whole run: resolve its config, plan, go through its stages, and score."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm

from .. import host
from ..checkpoint.building import Trained, build_model, without_terms
from ..checkpoint.weights import Weights
from ..config.io import derive
from ..logs import logging_to_file
from .budget import Budget
from .examiner import Examiner
from .outside_labellers import OutsideLabellers
from .resolving import resolve
from .results import write_results
from .run_data import RunData, describe
from .run_folder import RunFolder
from .schedule import divide_steps, steps_by_stage
from .stages import Stage, list_stages
from .state import GIVEN, RunState
from .timing import timed

logger = logging.getLogger(__name__)
_FEWEST_VIEWS = 600
_FEWEST_TUNING_STEPS = 10
_LONG_RUN = 10**6  # steps enough to give every stage some


class Run:
    """Building one reads and checks all input, and writes nothing."""

    def __init__(
        self, cfg: CfgNode, resume: bool = False, data: RunData | Examiner | None = None
    ) -> None:
        self.resume, self._started = resume, time.monotonic()
        self._budget: Budget | None = None
        self.folder = RunFolder(cfg.OUTPUT_DIR)
        self.folder.require_writable(resume)
        self.cfg, self._examiner, given = resolve(cfg, resume, data)
        self.data = self._examiner.data
        self._given = [GIVEN] if given and not given.backbone_only else []
        # Built once, since pretrained weights can take seconds to load.
        model = build_model(without_terms(self.cfg), self.data.class_names, given).detector.model
        self.initial = Weights(self.cfg.MODEL.WEIGHTS, model.cpu().state_dict())
        self._outside = OutsideLabellers(self.cfg, self._examiner, self._starting_detector)
        rehearsal = self.new_state(self.cfg)
        for stage in list_stages(self.cfg, _LONG_RUN):
            stage.validate(rehearsal)

    def _starting_detector(self) -> Trained:
        names = self.data.class_names
        return Trained(
            self.cfg, build_model(without_terms(self.cfg), names, self.initial).detector, names
        )

    def new_state(self, cfg: CfgNode) -> RunState:
        given = [*self._given], [*self._given]
        parts = cfg, self.data, self.folder, self.initial, self._outside, _prepare_run
        return RunState(*parts, *given, stage_steps=steps_by_stage(cfg))

    def execute(self, started: float | None = None) -> tuple[RunState, dict[str, Any]]:
        """Does what is left to do. Returns the last state, and the content of results.json.

        Args:
            started: the time.monotonic() from which SOLVER.MINUTES count, if not this run's making.
        """
        host.keep_freed_memory()
        torch.backends.cudnn.benchmark = self.cfg.CUDNN_BENCHMARK
        with ExitStack() as stack:
            if comm.is_main_process():
                stack.enter_context(self.folder.locked())
                self.folder.require_writable(self.resume)  # again, now that nothing else can write
                start_log = stack.enter_context(logging_to_file(self.folder.path / "log.txt"))
            state = self.new_state(self._plan(started or self._started))
            if comm.is_main_process():
                start_log()  # only the plan marks the folder's files as ours
            stages = list_stages(state.cfg, state.cfg.SOLVER.MAX_ITER)
            for position, stage in enumerate(stages):
                if stage.slot.name in state.spent:
                    continue
                if stage.trains and self._budget:
                    self._train_in_time(self._budget, stages[position:], state)
                else:
                    stage.run(state)
            return state, write_results(state)

    def _train_in_time(self, budget: Budget, remaining: list[Stage], state: RunState) -> None:
        """Plans the rest of the run again, saves that, and runs the first stage. A resumed run has
        no budget, and follows what was saved."""
        state.stage_steps, state.deadline = budget.stage_steps(remaining, state), budget.deadline
        if comm.is_main_process():
            cfg = derive(state.cfg, {"SOLVER.STAGE_STEPS": state.stage_steps})
            self.folder.revise_plan(cfg)
            self.folder.save_config(cfg)
        budget.record(remaining[0], state, timed(lambda: remaining[0].run(state)))

    def _steps_until(self, deadline: float) -> int:
        budget = Budget(deadline, list_stages(self.cfg, _LONG_RUN), self.new_state(self.cfg))
        steps = budget.total_steps(state := self.new_state(self.cfg))
        if state.guards_its_start and steps < _FEWEST_TUNING_STEPS:
            logger.info(
                "That is too short to tune a pretrained detector in, so the run ends early."
            )
            return 1
        self._budget = budget
        return steps

    def _plan(self, started: float) -> CfgNode:
        """The config with its budget in steps. It is saved, and with the seed it fixes the run."""
        cfg, fingerprints = self.cfg, self.data.fingerprints()
        for view, images in self.data.views.items():
            logger.info("%s: %s", view.replace("_", " ").capitalize(), describe(images))
        if comm.all_gather(self.resume and self.folder.plan.exists())[0]:
            cfg = self.folder.resume_plan(cfg, fingerprints)
        else:
            if minutes := cfg.SOLVER.MINUTES:
                logger.info("The budget is %g minutes (--minutes). Timing a few steps.", minutes)
                steps = self._steps_until(started + 60 * minutes)
                cfg = derive(cfg, {"SOLVER.MINUTES": 0.0, "SOLVER.MAX_ITER": steps})
            if comm.is_main_process():
                self.folder.save_plan(cfg, minutes, fingerprints)
        if comm.is_main_process():
            self.folder.save_config(cfg)
        slots = [slot for slot in divide_steps(cfg, cfg.SOLVER.MAX_ITER) if slot.steps]
        views = cfg.SOLVER.MAX_ITER * cfg.SOLVER.IMS_PER_BATCH
        if views < _FEWEST_VIEWS and not self._given:
            message = (
                "This budget shows a new detector %d images, and it needs %d or more to be of use. "
                "Raise --minutes or --steps, or start from --weights."
            )
            logger.warning(message, views, _FEWEST_VIEWS)
        logger.info(
            "Plan: %s on %s at %dx%d; %s.",
            *(cfg.MODEL.DETECTOR, cfg.MODEL.DEVICE, *cfg.INPUT.TRAIN_SIZE[::-1]),
            ", then ".join(f"{slot.name} for {len(slot.steps)} steps" for slot in slots),
        )
        return cfg


def _prepare_run(cfg: CfgNode, data: RunData) -> Callable[[], Trained]:
    run = Run(cfg, resume=True, data=data)

    def train() -> Trained:
        state, _ = run.execute()
        return state.detector(state.chosen)

    return train
