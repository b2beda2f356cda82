"""Turns a budget in minutes into steps: for the whole run, and again as each stage starts."""

import bisect
import sys
import time

from detectron2.utils import comm

from .stages import Stage
from .state import RunState
from .timing import Timings

_TIMING_SHARE = 0.02  # of the budget, for each kind of step
_FEWEST_STEPS = 10  # for a stage to say anything of the pace


class Budget:
    def __init__(self, deadline: float, stages: list[Stage], rehearsal: RunState) -> None:
        """Each stage times a little of its work. `deadline` is a time.monotonic()."""
        self.deadline = deadline
        timings = Timings(rehearsal, _TIMING_SHARE * self._left())
        self._costs = {stage.key: stage.estimate(rehearsal, timings) for stage in stages}
        self._slowness = 1.0  # of the last stage's steps, against their timing

    def _left(self) -> float:
        return self.deadline - time.monotonic()

    def total_steps(self, state: RunState) -> int:
        def seconds(steps: int) -> float:
            return sum(cost(steps, state) for cost in self._costs.values())

        steps = bisect.bisect(range(sys.maxsize), self._left(), key=seconds) - 1
        return comm.all_gather(max(1, steps))[0]

    def stage_steps(self, remaining: list[Stage], state: RunState) -> list[int]:
        """SOLVER.STAGE_STEPS, with the time that is left shared among the stages that train."""
        planned, left, training = state.cfg.SOLVER.MAX_ITER, self._left(), 0.0
        for stage in (stage for stage in remaining if stage.key in self._costs):
            cost = self._costs[stage.key]
            left -= cost(0 if stage.trains else planned, state)
            training += stage.trains * self._slowness * (cost(planned, state) - cost(0, state))
        steps = list(state.stage_steps)
        for slot in (stage.slot for stage in remaining if stage.trains):
            steps[slot.position] = max(1, round(slot.share * planned * left / training))
        return comm.all_gather(steps)[0]

    def record(self, stage: Stage, state: RunState, seconds: float) -> None:
        """Learns from how long a stage that trains really took."""
        cost, steps = self._costs[stage.key], state.stage_steps[stage.slot.position]
        if steps >= _FEWEST_STEPS:
            overhead = cost(0, state)
            expected = cost(round(steps / stage.slot.share), state) - overhead
            self._slowness = max(seconds - overhead, seconds / 2) / expected
