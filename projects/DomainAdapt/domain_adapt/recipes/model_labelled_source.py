"""A run with no labelled images: a detector labels some of the target, and those stand in."""

import logging
from dataclasses import replace

import numpy as np
from detectron2.config import CfgNode

from ..checkpoint.building import read_model
from ..data.image_set import ImageSet
from ..errors import InputError, listing, suggestion
from ..labelling.fusion import Fusion
from ..labelling.pretrained import PretrainedDetector, build_labeller
from ..labelling.thresholds import as_pseudo_labels

logger = logging.getLogger(__name__)
_FEWEST_IMAGES = 32
_IMAGES_A_MINUTE = {"cpu": 12, "cuda": 200}  # of the budget; labelling takes about a fifth of it
_STEPS_AN_IMAGE = 3
_CPU_SIDE = 600


def images_to_label(cfg: CfgNode) -> int:
    by_minutes = cfg.SOLVER.MINUTES * _IMAGES_A_MINUTE[cfg.MODEL.DEVICE.partition(":")[0]]
    return max(_FEWEST_IMAGES, round(by_minutes or cfg.SOLVER.MAX_ITER / _STEPS_AN_IMAGE))


def _teachers(cfg: CfgNode) -> list[str]:
    adapt = cfg.ADAPT
    if names := [*map(str, adapt.LABELLERS)] or [
        *filter(None, [cfg.MODEL.WEIGHTS or adapt.PRETRAINED])
    ]:
        return names
    raise InputError("With no --source, something must label the target. Add --labeller.")


def _class_names(cfg: CfgNode) -> tuple[str, ...]:
    names = cfg.DATASETS.CLASSES or cfg.MODEL.CLASS_NAMES
    if not names and cfg.MODEL.WEIGHTS:
        names = read_model(cfg.MODEL.WEIGHTS).class_names
    if not names:
        raise InputError("Nothing names the classes. Add --source, --weights or --classes.")
    if len(set(names)) < len(names) or not all(names):
        raise InputError(f"--classes: give each name once, not {listing(names)}.")
    return tuple(map(str, names))


def label_target(cfg: CfgNode, target: ImageSet) -> ImageSet:
    """Classes are matched by name, since there are no labels to learn a match from."""
    names, views = _class_names(cfg), {"target": target}
    labellers = [build_labeller(name, cfg, names, views, _CPU_SIDE) for name in _teachers(cfg)]
    knows = np.ones((len(labellers), len(names)), bool)
    for own, labeller in zip(knows, labellers, strict=True):
        if isinstance(labeller, PretrainedDetector):
            own[:] = labeller.match.members.any(axis=1)
    if unknown := np.array(names)[~knows.any(axis=0)].tolist():
        first = labellers[0]
        assert isinstance(first, PretrainedDetector)
        raise InputError(
            f"{first.name} has no class {listing(unknown)}."
            f"{suggestion(unknown[0], first.trained.class_names)} For other names, add "
            "--labeller google/owlvit-base-patch32, or labelled images."
        )

    images, fusion = target.sample(cfg.DATASETS.MODEL_LABELLED), Fusion()
    for own, labeller in zip(knows, labellers, strict=True):
        logger.info(
            "There is no source, so %s labels %d target images.", labeller.name, len(images)
        )
        fusion.add(labeller(images), own.astype(float))
    labelled = as_pseudo_labels(images, fusion.result(), names, cfg.ADAPT.TEACHER)
    if not len(labelled.objects):
        raise InputError(
            f"{listing(own.name for own in labellers)} found no {listing(names)} in "
            f"{target.origin}. Give another --labeller, or labelled images."
        )
    return replace(labelled.with_objects(), origin=f"{target.origin}, model-labelled")
