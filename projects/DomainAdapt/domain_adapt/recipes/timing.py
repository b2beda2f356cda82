"""How long this machine takes over the work that several stages share."""

import statistics
import time
from collections.abc import Callable
from functools import cached_property

from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.events import EventStorage

from ..config.io import flatten
from ..engine.trainer import Trainer
from ..inference.detecting import detection_table
from .fitting_pretrained import is_pretrained
from .state import RunState

_TIMED_STEPS = range(2, 20)  # the fewest and the most
_FREE_KEYS = {  # they do not change what a step costs
    "ADAPT.TARGET_COLORS",
    "ADAPT.TRANSLATED_SOURCE",
    "SOLVER.LR_SCHEDULER_NAME",
    "SOLVER.STEPS",
}


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


class Timings:
    """Each is measured when it is first asked for, on a model that is thrown away."""

    def __init__(self, rehearsal: RunState, allowance: float) -> None:
        """`allowance` is the seconds to spend on each kind of step."""
        self.rehearsal = rehearsal
        self.allowance = allowance
        self._paces: dict[str, float] = {}

    def step(self, cfg: CfgNode, build_trainer: Callable[[], Trainer]) -> float:
        # A term that reads the source adds a pass where the labelled view is a mixed one.
        free = _FREE_KEYS | (set() if cfg.ADAPT.TERMS else {"ADAPT.LABELLED_TARGET"})
        work = repr([entry for entry in flatten(cfg).items() if entry[0] not in free])
        if work not in self._paces:
            self._paces[work] = seconds_a_step(build_trainer(), self.allowance)
        return self._paces[work]

    @cached_property
    def augmented_detection(self) -> float:
        """A target image's plain pass and its test-time augmentation."""
        trained, target = (
            self.rehearsal.detector(one_pass=True),
            self.rehearsal.data.require("target"),
        )
        images = target.sample((1 if is_pretrained(trained.cfg) else 4) * comm.get_world_size())

        def detect() -> None:
            for augmented in False, True:
                detection_table(trained.cfg, trained.detector, images, augmented=augmented)

        return min(timed(detect), timed(detect)) / len(images)  # the first also builds kernels


def seconds_a_step(trainer: Trainer, allowance: float) -> float:
    durations: list[float] = []
    with EventStorage() as trainer.storage:
        for step in trainer.steps[-_TIMED_STEPS.stop :]:  # where every term is on
            trainer.iter = step
            durations.append(timed(trainer.run_step))
            enough = len(durations) > _TIMED_STEPS.start and sum(durations) > allowance
            if comm.all_gather(enough)[0]:
                break
        pace = statistics.median(durations[1:])  # the first step also builds kernels
        if (reuse := trainer.cfg.INPUT.REUSE) > 1:  # a frozen backbone remembers each view
            again = timed(lambda: trainer.learn_from(trainer.batches[step]))
            pace = (pace + (reuse - 1) * again) / reuse
    return pace
