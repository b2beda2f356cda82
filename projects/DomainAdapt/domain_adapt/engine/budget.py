"""Turns a budget in minutes into a number of steps."""

import bisect
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.events import EventStorage

from ..config_io import flatten
from ..data.image_set import ImageSet
from ..evaluation.inference import detection_table
from ..evaluation.label_free import judged_count
from ..modeling import DUNIT, Detector
from .self_training import labelled_count
from .stages import Stage, plan_stages, redrawn_count
from .trainer import Trainer
from .translating import ImageTranslator, translate_set

_TIMED_STEPS = range(2, 20)  # the fewest and the most
_TIMING_SHARE = 0.02  # of the budget, for each stage
_LONG_RUN = 10**6
_FREE_KEYS = {  # they do not change what a step costs
    "ADAPT.LABELLED_TARGET",
    "ADAPT.TARGET_COLORS",
    "ADAPT.TRANSLATED_SOURCE",
    "SOLVER.LR_SCHEDULER_NAME",
    "SOLVER.STEPS",
}


def steps_within(
    minutes: float,
    cfg: CfgNode,
    build_trainer: Callable[[Stage], Trainer],
    views: dict[str, ImageSet],
) -> int:
    """Times a few steps of each stage on a model that is thrown away. The timing is paid for
    from the budget, and so are translating, labelling and judging."""
    started, seconds = time.perf_counter(), 60 * minutes
    stages, paces = plan_stages(cfg, _LONG_RUN), {}
    source, target, redrawing = views["source"], views.get("target"), 0.0
    for stage in stages:
        if _work(stage.cfg) not in paces:
            trainer = build_trainer(stage)
            paces[_work(stage.cfg)] = _seconds_a_step(trainer, _TIMING_SHARE * seconds)
            if isinstance(trainer.model, DUNIT):
                redrawing = _seconds_to_redraw(cfg, trainer.model, source)
    pace = sum(stage.share * paces[_work(stage.cfg)] for stage in stages)
    rounds = [stage for stage in stages if stage.cfg.ADAPT.LABELLED_TARGET]
    judgements = len(stages) * cfg.ADAPT.SELECT + 2 * bool(cfg.ADAPT.LABELLER.CONFIG)
    looking = 0.0
    if target and (rounds or judgements):
        looking = _seconds_for_two_looks(cfg, trainer.model.detector, target)

    def cost(steps: int) -> float:
        labelled = (labelled_count(s.cfg, int(s.share * steps), len(target or ())) for s in rounds)
        looks = sum(labelled) + judgements * judged_count(steps)
        redrawn = min(len(source), redrawn_count(stages, steps))
        return steps * pace + looks * looking + redrawn * redrawing

    left = seconds - (time.perf_counter() - started)
    steps = max(1, bisect.bisect(range(sys.maxsize), left, key=cost) - 1)
    return comm.all_gather(steps)[0]


def _work(cfg: CfgNode) -> tuple[str, ...]:
    """Equal for stages whose steps cost the same."""
    return tuple(f"{key}{value}" for key, value in flatten(cfg).items() if key not in _FREE_KEYS)


def _seconds_a_step(trainer: Trainer, allowance: float) -> float:
    def timed(work: Callable[[], None]) -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    durations: list[float] = []
    with EventStorage() as trainer.storage:
        for step in trainer.stage.steps[-_TIMED_STEPS.stop :]:  # where every term is on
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


def _seconds_for_two_looks(cfg: CfgNode, detector: Detector, target: ImageSet) -> float:
    images, started = target.sample(4 * comm.get_world_size()), time.perf_counter()
    for second in False, True:
        detection_table(cfg, detector, images, second_look=second)
    return (time.perf_counter() - started) / len(images)


def _seconds_to_redraw(cfg: CfgNode, model: DUNIT, source: ImageSet) -> float:
    translator = ImageTranslator(cfg, model.translator.eval(), model.detector, [])
    images, started = source.sample(4), time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        translate_set(translator, images, Path(folder))
    return (time.perf_counter() - started) / len(images)
