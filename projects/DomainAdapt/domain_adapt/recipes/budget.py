"""Turns a budget in minutes into a number of steps."""

import bisect
import sys
import time

from detectron2.utils import comm

from ..config.io import Settings
from .stages import Stage
from .state import RunState
from .timing import Timings

_TIMING_SHARE = 0.02  # of the budget, for each kind of step


def steps_within(seconds: float, stages: list[Stage], rehearsal: RunState) -> Settings:
    """The budget's keys. Each stage times a little of its work, and that too is paid for."""
    started = time.perf_counter()
    timings = Timings(rehearsal, _TIMING_SHARE * seconds)
    costs = [stage.estimate(rehearsal, timings) for stage in stages]
    left = seconds - (time.perf_counter() - started)

    def most_steps(labelling: bool) -> int:
        def total(steps: int) -> float:
            return sum(cost(steps, labelling) for cost in costs)

        return max(1, bisect.bisect(range(sys.maxsize), left, key=total) - 1)

    steps = most_steps(labelling=True)
    spare = most_steps(labelling=False) - steps if rehearsal.cfg.ADAPT.GUARD.HELD_OUT else 0
    budget = {"SOLVER.MINUTES": 0.0, "SOLVER.MAX_ITER": steps, "SOLVER.SPARE_STEPS": spare}
    return comm.all_gather(budget)[0]
