"""How long this machine takes over the work that several stages share."""

import statistics
import time
from collections.abc import Callable
from functools import cached_property, partial

from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.events import EventStorage

from ..config.io import flatten
from ..data.loading import count_workers
from ..engine.trainer import Trainer
from ..inference.detecting import AUGMENTED_SCALE, detection_table
from .fitting_pretrained import is_pretrained
from .state import RunState

_MOST_TIMED_STEPS = 200
_PREFETCHED = 2  # batches a worker, in PyTorch's loader
_TIMED_ON_A_GPU = 32  # images
_FREE_KEYS = {  # they do not change what a step costs
    "ADAPT.TARGET_COLORS",
    "ADAPT.TRANSLATED_SOURCE",
    "SOLVER.LR_SCHEDULER_NAME",
    "SOLVER.STEPS",
}


def timed(work: Callable[[], object]) -> float:
    started = time.monotonic()
    work()
    return time.monotonic() - started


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
    def building(self) -> float:
        """Of a detector, from its weights."""
        return timed(lambda: self.rehearsal.detector(one_pass=True))

    @cached_property
    def detection(self) -> float:
        """A plain pass over an image."""
        trained, views = self.rehearsal.detector(one_pass=True), self.rehearsal.data.views
        on_a_cpu = trained.cfg.MODEL.DEVICE == "cpu"
        count = (2 if is_pretrained(trained.cfg) else 4) if on_a_cpu else _TIMED_ON_A_GPU
        images = views.get("target", views["source"]).sample(count * comm.get_world_size())
        detect = partial(detection_table, trained.cfg, trained.detector, images)
        return min(timed(detect), timed(detect)) / len(images)  # the first also builds kernels

    @property
    def augmented_detection(self) -> float:
        """That pass, and its test-time augmentation."""
        return self.detection * (1 + AUGMENTED_SCALE**2)


def seconds_a_step(trainer: Trainer, allowance: float) -> float:
    """The first step builds kernels, and meanwhile the workers get batches ahead. So steps count
    only once those are used up, and by their mean: workers deliver in bursts."""
    workers = count_workers(trainer.cfg)
    skipped, durations = 1 + _PREFETCHED * workers, []
    with EventStorage() as trainer.storage:
        for step in trainer.steps[-_MOST_TIMED_STEPS:]:  # where every term is on
            trainer.iter = step
            durations.append(timed(trainer.run_step))
            counted = durations[skipped:]
            enough = len(counted) >= max(2, workers) and sum(durations[1:]) > allowance
            if comm.all_gather(enough)[0]:
                break
        pace = statistics.mean(counted)
        if (reuse := trainer.cfg.INPUT.REUSE) > 1:  # a frozen backbone remembers each view
            again = timed(lambda: trainer.learn_from(trainer.batches[step]))
            pace = (pace + (reuse - 1) * again) / reuse
    return pace
