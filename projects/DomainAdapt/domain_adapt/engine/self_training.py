"""Labels for the target, made once at the start of a stage. The stage then costs no more a step
than source-only training."""

import logging
from collections.abc import Sequence

import numpy as np
from detectron2.config import CfgNode

from ..data.image_set import ImageSet, concatenate
from ..evaluation.close_look import look_closely
from ..evaluation.inference import detection_table
from ..evaluation.labelling import as_labels, discount_nested, merge_passes
from .building import Trained
from .run_data import describe
from .run_folder import Arrays
from .stages import Stage

logger = logging.getLogger(__name__)
_VOTES = (1, 1, 1.5, 2.5)  # of the four looks in `label_target`


def labelled_count(cfg: CfgNode, steps: int, available: int) -> int:
    """Enough that a stage sees each image a few times."""
    return min(available, max(1, steps * cfg.SOLVER.IMS_PER_BATCH // 8))


def label_target(stage: Stage, own: Trained, target: ImageSet, labeller: Trained | None) -> Arrays:
    """The `rows` of some target images, and what was `found` in them: by two looks of the detector,
    and by the labeller's looks at each whole image and then at all that has been guessed in it."""
    rng = np.random.default_rng([stage.cfg.SEED, stage.steps.start])
    count = labelled_count(stage.cfg, len(stage.steps), len(target))
    images = target.take(rows := np.sort(rng.permutation(len(target))[:count]))
    passes = [
        detection_table(own.cfg, own.detector, images, second_look=second)
        for second in (False, True)
    ]

    def merged() -> np.ndarray:
        return discount_nested(merge_passes(passes, _VOTES[: len(passes)]))

    if labeller:
        passes.append(detection_table(labeller.cfg, labeller.detector, images))
        passes.append(look_closely(labeller.cfg, labeller.detector, images, merged()))
    return {"rows": rows, "found": merged()}


def mix(
    source: ImageSet, target: ImageSet, labels: Arrays, cfg: CfgNode, unaided: bool = True
) -> ImageSet:
    """The source and the labelled target, each repeated to make up its share. A target image where
    nothing was found is left out: its objects, if it has any, would be taught as background.

    Boxes that the detector found `unaided` teach it their class alone. Learning their edges too
    would fix its early errors in place, and each round would add to them.
    """
    guessed = as_labels(
        target.take(labels["rows"]), labels["found"], source.class_names, cfg.ADAPT.TEACHER
    )
    if not len(guessed.objects):
        logger.warning("Nothing was found in the target, so this stage trains on the source.")
        return source
    guessed.boxes["guessed"] = unaided
    guessed, share = guessed.with_objects(), cfg.ADAPT.LABELLED_SHARE
    logger.info("Model-labelled target: %s", describe(guessed))
    total = max(len(source) / (1 - share), len(guessed) / share)
    parts: Sequence[tuple[ImageSet, float]] = (source, 1 - share), (guessed, share)
    return concatenate(
        [part.take(np.sort(np.arange(round(total * own)) % len(part))) for part, own in parts]
    )
