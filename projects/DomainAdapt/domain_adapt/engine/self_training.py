"""Labels for the target, made once at the start of a stage. The stage then costs no more a step
than source-only training."""

import logging
from collections.abc import Sequence

import numpy as np
from detectron2.config import CfgNode

from ..config_io import load_config, merge
from ..data.image_set import ImageSet, concatenate
from ..evaluation.coco import coco_scores
from ..evaluation.inference import detection_table
from ..evaluation.label_free import judge
from ..evaluation.labelling import as_labels, merge_passes
from .building import Trained
from .run_data import RunData, describe
from .run_folder import Arrays, RunFolder
from .stages import Stage, pool_size

logger = logging.getLogger(__name__)
_LABELLER_TRAINING_SHARE = 0.55  # of its time; the rest goes on labelling
_LEAST_LABELLER_SKILL = 0.5  # its AP50 on the source, over the detector's


def judged_count(total_steps: int) -> int:
    """How many images a judgement reads: few enough to cost a small part of the run."""
    return int(np.clip(total_steps // 20, 8, 200))


def labelled_count(cfg: CfgNode, steps: int, target: ImageSet) -> int:
    """Enough that a stage sees each image a few times."""
    return min(len(target), steps * max(1, cfg.SOLVER.IMS_PER_BATCH // 4))


def _draw(images: ImageSet, count: int, stage: Stage) -> np.ndarray:
    rng = np.random.default_rng([stage.cfg.SEED, stage.steps.start])
    return np.sort(rng.permutation(len(images))[:count])


def _with_objects(images: ImageSet) -> ImageSet:
    return images.take(np.unique(images.objects["image"]))


def needs_labeller(stage: Stage, own: Trained, data: RunData) -> bool:
    """Whether the detector is too unsteady on the target to label it alone."""
    count = judged_count(own.cfg.SOLVER.MAX_ITER)
    at_home, away = (
        judge(own.cfg, own.detector, own.class_names, images.sample(count)).steadiness
        for images in (_with_objects(data.views["source"]), data.views["target"])
    )
    logger.info("Steadiness: %.0f on the source, %.0f on the target.", at_home, away)
    return away < stage.cfg.ADAPT.LABELLER.BELOW * max(at_home, 1)


def labeller_config(stage: Stage, folder: RunFolder, minutes: float) -> CfgNode:
    """A run of its own, on the budget of `stage`. `minutes` is the whole run's, or 0."""
    cfg, run = load_config(stage.cfg.ADAPT.LABELLER.CONFIG), stage.cfg
    settings = {
        "OUTPUT_DIR": folder.labeller,
        "SEED": run.SEED,
        "INPUT.RANDOM_FLIP": run.INPUT.RANDOM_FLIP,
        "MODEL.DEVICE": run.MODEL.DEVICE,
        "MODEL.PRECISION": run.MODEL.PRECISION,
        "DATALOADER.NUM_WORKERS": run.DATALOADER.NUM_WORKERS,
        "SOLVER.ACCUMULATE": run.SOLVER.ACCUMULATE,
        "SOLVER.IMS_PER_BATCH": run.SOLVER.IMS_PER_BATCH,
        "SOLVER.MAX_ITER": max(1, len(stage.steps)),
        "SOLVER.MINUTES": _LABELLER_TRAINING_SHARE * float(stage.share) * minutes,
    }
    merge(cfg, settings)
    return cfg


def consult(labeller: Trained, own: Trained, stage: Stage, data: RunData) -> Arrays:
    """The `rows` of some target images and what the labeller `found` in them. Nothing, if it is
    much worse than the detector on the source: its coarse maps miss some kinds of object."""
    known = _with_objects(data.views["source"]).sample(judged_count(own.cfg.SOLVER.MAX_ITER) // 2)
    theirs, ours = (
        coco_scores(known, detection_table(each.cfg, each.detector, known))["AP50"]
        for each in (labeller, own)
    )
    logger.info("AP50 on the source: %.0f for the labeller, %.0f for the detector.", theirs, ours)
    if theirs < _LEAST_LABELLER_SKILL * ours:
        logger.info("The labeller is not used.")
        return {}
    target = data.views["target"]
    rows = _draw(target, pool_size(labeller.cfg, labeller.cfg.SOLVER.MAX_ITER), stage)
    found = detection_table(labeller.cfg, labeller.detector, target.take(rows), second_look=True)
    return {"rows": rows, "found": found}


def label_target(stage: Stage, own: Trained, target: ImageSet, advice: Arrays) -> Arrays:
    """Two looks by the detector, merged with the labeller's `advice`, which counts as both."""
    rows = (
        advice["rows"]
        if advice
        else _draw(target, labelled_count(stage.cfg, len(stage.steps), target), stage)
    )
    passes = [
        detection_table(own.cfg, own.detector, target.take(rows), second_look=second)
        for second in (False, True)
    ]
    passes += [advice["found"]] if advice else []
    return {"rows": rows, "found": merge_passes(passes, [1, 1, 2][: len(passes)])}


def mix(source: ImageSet, target: ImageSet, labels: Arrays, cfg: CfgNode) -> ImageSet:
    """The source and the labelled target, each repeated to make up its share. A target image where
    nothing was found is left out: its objects, if it has any, would be taught as background."""
    guessed = as_labels(
        target.take(labels["rows"]), labels["found"], source.class_names, cfg.ADAPT.TEACHER
    )
    if not len(guessed.objects):
        logger.warning("Nothing was found in the target, so this stage trains on the source.")
        return source
    guessed, share = _with_objects(guessed), cfg.ADAPT.LABELLED_SHARE
    logger.info("Model-labelled target: %s", describe(guessed))
    total = max(len(source) / (1 - share), len(guessed) / share)
    parts: Sequence[tuple[ImageSet, float]] = (source, 1 - share), (guessed, share)
    return concatenate(
        [part.take(np.sort(np.arange(round(total * own)) % len(part))) for part, own in parts]
    )
