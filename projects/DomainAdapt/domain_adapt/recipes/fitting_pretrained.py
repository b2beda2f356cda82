"""Fits the config of a `transformers` detector to the source's classes and to the device."""

import json
from collections.abc import Sequence
from itertools import count

import numpy as np
from detectron2.config import CfgNode

from ..checkpoint.building import read_model
from ..checkpoint.weights import Weights
from ..config.io import Settings, default_config, flatten, merge
from ..data.image_set import ImageSet, match_classes
from ..errors import InputError
from ..evaluation.overlaps import box_areas
from ..labelling.pretrained import PretrainedDetector
from ..labelling.trust import KNOWS_A_CLASS
from ..modeling.transformers_model import TransformersDetector
from .examiner import Examiner

_SHORTEST_SIDE = 600  # DETR is published at 800, which takes twice as long, and found no more
_LARGE_OBJECT = 96  # pixels, as in COCO
_BY_DEVICE = {  # a CPU has the time for a few hundred images, which would only upset the trunk
    "cpu": {"SOLVER.IMS_PER_BATCH": 2, "SOLVER.TRUNK_LR_FACTOR": 0.0},
    "cuda": {"SOLVER.IMS_PER_BATCH": 8, "SOLVER.TRUNK_LR_FACTOR": 0.3},
}
_CROPS = {"cpu": (448, 576), "cuda": (608, 800)}
_COLUMNS, _AUGMENTATIONS = "MODEL.TRANSFORMERS.COLUMNS", "MODEL.TRANSFORMERS.TEST_AUGMENTATIONS"
_KEYS = {_COLUMNS, _AUGMENTATIONS, "INPUT.MIN_SIZE_TEST", "INPUT.TRAIN_SIZE", *_BY_DEVICE["cpu"]}


def is_pretrained(cfg: CfgNode) -> bool:
    return TransformersDetector.__name__ in (cfg.MODEL.META_ARCHITECTURE, cfg.MODEL.DETECTOR)


def fit_pretrained(cfg: CfgNode, examiner: Examiner, resumed: Settings | None) -> None:
    """Fills in the architecture of MODEL.WEIGHTS, and then the keys that FIT_TO_DATA lists."""
    given, keys = read_model(cfg.MODEL.WEIGHTS, examiner.data.class_names), [*cfg.FIT_TO_DATA]
    if given.settings.get("MODEL.TRANSFORMERS.PROMPT"):
        raise InputError(
            f"{cfg.MODEL.WEIGHTS} is open-vocabulary, and cannot be trained here. Give it as "
            "--labeller, and it teaches a detector that can."
        )
    if _COLUMNS not in given.settings:
        raise InputError(f"{cfg.MODEL.WEIGHTS} is no `transformers` detector, as this config's is.")
    own, defaults = flatten(cfg), flatten(default_config())
    merge(cfg, {key: value for key, value in given.settings.items() if own[key] == defaults[key]})
    if keys := [key for key in keys if key in _KEYS]:
        fitted = defaults | resumed if resumed else _fitted(cfg, given, examiner)
        merge(cfg, {key: fitted[key] for key in keys if key in fitted})
    if len(cfg.MODEL.TRANSFORMERS.COLUMNS) != len(examiner.data.class_names):
        raise InputError(f"{_COLUMNS} needs a row for each class. List that key in FIT_TO_DATA.")


def _fitted(cfg: CfgNode, given: Weights, examiner: Examiner) -> Settings:
    device, names = cfg.MODEL.DEVICE.partition(":")[0], examiner.data.class_names
    settings: Settings = {**_BY_DEVICE[device]}
    if published := cfg.INPUT.MIN_SIZE_TEST:  # or else it takes one size alone
        settings["INPUT.TRAIN_SIZE"] = [min(side, 4 * published // 3) for side in _CROPS[device]]
    if given.class_names == list(names):
        return settings

    labeller, ap50 = examiner.labeller(cfg.MODEL.WEIGHTS), examiner.ap50(cfg.MODEL.WEIGHTS)
    assert isinstance(labeller, PretrainedDetector)
    members = _one_owner_each(labeller.match.members, ap50, names, given.class_names)
    old = given.settings[_COLUMNS]
    labels = json.loads(cfg.MODEL.TRANSFORMERS.CONFIG)["id2label"]
    fresh = count(max(len(labels), max(map(max, old)) + 1))
    settings[_COLUMNS] = [
        [column for member in np.flatnonzero(row) for column in old[member]] or [next(fresh)]
        for row in members
    ]
    # A class that the model does not know may be one of colour.
    wanted = {
        "grey": (members.any(axis=1) & (ap50 >= KNOWS_A_CLASS)).all(),
        "tiles": _usual_object(examiner.data.views["source"]) < _LARGE_OBJECT,
    }
    settings[_AUGMENTATIONS] = [name for name, is_wanted in wanted.items() if is_wanted]
    return settings | {"INPUT.MIN_SIZE_TEST": min(published, _SHORTEST_SIDE)}


def _one_owner_each(
    members: np.ndarray, ap50: np.ndarray, names: Sequence[str], own_names: Sequence[str]
) -> np.ndarray:
    """Classes that shared a logit could never be told apart. One goes to the class of its name, or
    else to the one that it finds best."""
    named = np.arange(len(names))[:, None] == match_classes(own_names, names)
    claims = np.where(named, np.inf, np.where(members, ap50[:, None], -1))
    return (claims >= 0) & (np.arange(len(names))[:, None] == claims.argmax(axis=0))


def _usual_object(source: ImageSet) -> float:
    """Its side in pixels, at test size."""
    scales = _SHORTEST_SIDE / source.sizes.min(axis=1)[source.objects["image"]]
    return float(np.median(np.sqrt(box_areas(source.objects["xyxy"])) * scales))
