"""A second detector that labels the target where the first cannot. It is a run of its own, on the
budget of the stage that it replaces."""

import logging
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm

from ..config_io import load_config, merge
from ..errors import InputError
from ..evaluation.coco import coco_scores
from ..evaluation.inference import detection_table
from ..evaluation.label_free import judge, judged_count
from ..files import read_json
from .building import Trained
from .run_data import RunData
from .run_folder import Arrays, RunFolder
from .stages import Stage
from .weights import read_weights

if TYPE_CHECKING:
    from .recipe import Run

logger = logging.getLogger(__name__)
_TRAINING_SHARE = 0.5  # of its time; the rest goes on labelling
_LEAST_SKILL = 0.5  # its AP50 on the source, over the detector's


def replaceable_stage(cfg: CfgNode, stages: list[Stage]) -> Stage | None:
    """The first round of labelling, if another follows to use the labeller."""
    options = cfg.ADAPT.LABELLER
    rounds = [stage for stage in stages if stage.cfg.ADAPT.LABELLED_TARGET]
    possible = options.CONFIG and len(rounds) > 1 and len(rounds[0].steps) >= options.MIN_STEPS
    return rounds[0] if possible else None


def labeller_if_needed(
    stage: Stage, own: Trained, data: RunData, folder: RunFolder, new_run: Callable[..., "Run"]
) -> tuple[bool, Trained | None]:
    """Whether a labeller has had the budget of `stage`, and that labeller if it is of use."""

    @cache
    def labeller_run() -> "Run":
        source_alone = RunData({"source": data.views["source"]}, {})
        return new_run(_config(stage, folder), resume=True, data=source_alone)

    def decide() -> Arrays:
        needed = _is_needed(stage, own, data)
        try:
            if needed:
                labeller_run()
        except InputError as error:
            logger.warning("Going on without the labeller. %s", error)
            needed = False
        return {"needed": np.array(all(comm.all_gather(needed)))}

    @cache
    def labeller() -> Trained:
        logger.info("A labeller takes the place of %s.", stage.name)
        (run := labeller_run()).execute()
        return run.trained(read_weights(str(run.folder.final_model)))

    def examine() -> Arrays:
        return {"useful": np.array(_is_useful(labeller(), own, data))}

    if not folder.remembered(stage, "decision", decide)["needed"]:
        return False, None
    return True, labeller() if folder.remembered(stage, "examination", examine)["useful"] else None


def _is_needed(stage: Stage, own: Trained, data: RunData) -> bool:
    """Whether the detector is too unsteady on the target to label it alone."""
    count = judged_count(own.cfg.SOLVER.MAX_ITER)
    at_home, away = (
        judge(own.cfg, own.detector, own.class_names, images.sample(count)).steadiness
        for images in (data.views["source"].with_objects(), data.views["target"])
    )
    logger.info("Steadiness: %.0f on the source, %.0f on the target.", at_home, away)
    return away < stage.cfg.ADAPT.LABELLER.BELOW * max(at_home, 1)


def _config(stage: Stage, folder: RunFolder) -> CfgNode:
    minutes = read_json(folder.plan)["minutes"]  # 0 for a budget in steps
    cfg, run = load_config(stage.cfg.ADAPT.LABELLER.CONFIG), stage.cfg
    settings = {
        "OUTPUT_DIR": folder.labeller,
        "SEED": run.SEED,
        "INPUT.MIN_SIZE_TEST": min(run.INPUT.MIN_SIZE_TEST, *run.INPUT.TRAIN_SIZE),
        "INPUT.RANDOM_FLIP": run.INPUT.RANDOM_FLIP,
        "MODEL.DEVICE": run.MODEL.DEVICE,
        "MODEL.PRECISION": run.MODEL.PRECISION,
        "DATALOADER.NUM_WORKERS": run.DATALOADER.NUM_WORKERS,
        "DATALOADER.AUTO_WORKERS": run.DATALOADER.AUTO_WORKERS,
        "SOLVER.ACCUMULATE": run.SOLVER.ACCUMULATE,
        "SOLVER.IMS_PER_BATCH": run.SOLVER.IMS_PER_BATCH,
        "SOLVER.MAX_ITER": max(1, len(stage.steps)),
        "SOLVER.MINUTES": _TRAINING_SHARE * float(stage.share) * minutes,
    }
    merge(cfg, settings)
    return cfg


def _is_useful(labeller: Trained, own: Trained, data: RunData) -> bool:
    """Not if it is much worse than the detector on the source: its coarse maps miss some kinds of
    object."""
    known = data.views["source"].with_objects().sample(judged_count(own.cfg.SOLVER.MAX_ITER) // 2)
    theirs, ours = (
        coco_scores(known, detection_table(each.cfg, each.detector, known))["AP50"]
        for each in (labeller, own)
    )
    logger.info("AP50 on the source: %.0f for the labeller, %.0f for the detector.", theirs, ours)
    if not (useful := theirs >= _LEAST_SKILL * ours):
        logger.info("The labeller is not used.")
    return useful
