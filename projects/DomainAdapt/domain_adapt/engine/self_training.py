"""Labels for the target, made once at the start of a stage. The stage then costs no more a step
than source-only training."""

import logging
from collections.abc import Sequence

import numpy as np
from detectron2.config import CfgNode

from ..data.image_set import ImageSet, concatenate
from ..evaluation.inference import detection_table
from ..evaluation.labelling import as_labels, merge_passes
from .building import Trained
from .run_data import describe
from .run_folder import Arrays
from .stages import Stage

logger = logging.getLogger(__name__)


def labelled_count(cfg: CfgNode, steps: int, available: int) -> int:
    """Enough that a stage sees each image a few times."""
    return min(available, steps * max(1, cfg.SOLVER.IMS_PER_BATCH // 4))


def draw_rows(images: ImageSet, count: int, stage: Stage) -> np.ndarray:
    rng = np.random.default_rng([stage.cfg.SEED, stage.steps.start])
    return np.sort(rng.permutation(len(images))[:count])


def label_target(stage: Stage, own: Trained, target: ImageSet, advice: Arrays | None) -> Arrays:
    """Two looks by the detector, merged with the labeller's `advice`, which counts as both."""
    rows = (
        advice["rows"]
        if advice
        else draw_rows(target, labelled_count(stage.cfg, len(stage.steps), len(target)), stage)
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
    guessed, share = guessed.with_objects(), cfg.ADAPT.LABELLED_SHARE
    logger.info("Model-labelled target: %s", describe(guessed))
    total = max(len(source) / (1 - share), len(guessed) / share)
    parts: Sequence[tuple[ImageSet, float]] = (source, 1 - share), (guessed, share)
    return concatenate(
        [part.take(np.sort(np.arange(round(total * own)) % len(part))) for part, own in parts]
    )
