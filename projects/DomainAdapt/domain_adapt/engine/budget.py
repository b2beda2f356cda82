"""Turns a budget in minutes into a number of steps."""

import statistics
import time
from collections.abc import Callable

from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.events import EventStorage

from .stages import Stage, plan_stages
from .trainer import Trainer

_TIMED_STEPS = range(2, 20)  # the fewest and the most
_TIMING_SHARE = 0.02  # of the budget, for each stage
_LONG_RUN = 10**6


def steps_within(minutes: float, cfg: CfgNode, build_trainer: Callable[[Stage], Trainer]) -> int:
    """Times a few steps of each stage on a model that is thrown away. The timing is paid for
    from the budget."""
    started, seconds = time.perf_counter(), 60 * minutes
    pace = sum(
        stage.share * _seconds_a_step(build_trainer(stage), _TIMING_SHARE * seconds)
        for stage in plan_stages(cfg, _LONG_RUN)
    )
    steps = max(1, int((seconds - (time.perf_counter() - started)) / pace))
    return comm.all_gather(steps)[0]


def _seconds_a_step(trainer: Trainer, allowance: float) -> float:
    durations: list[float] = []
    with EventStorage() as trainer.storage:
        for step in trainer.stage.steps[-_TIMED_STEPS.stop :]:  # where every term is on
            trainer.iter = step
            started = time.perf_counter()
            trainer.run_step()
            durations.append(time.perf_counter() - started)
            enough = len(durations) > _TIMED_STEPS.start and sum(durations) > allowance
            if comm.all_gather(enough)[0]:
                break
    return statistics.median(durations[1:])  # the first step also builds kernels
