"""Builds outside labellers and examines them on the source, once for all that ask: the choice of a
start, the matching of its classes, and the run."""

import logging
from functools import cache

import numpy as np
from detectron2.config import CfgNode

from ..errors import InputError, listing
from ..labelling import Labeller
from ..labelling.pretrained import PretrainedDetector, build_labeller
from ..labelling.trust import KNOWS_A_CLASS
from .fitting import learnable_shortest_side
from .run_data import RunData

logger = logging.getLogger(__name__)
_CPU_SIDE = 480  # DETR takes a third of the time that it does at 800
_IMAGES, _IMAGES_A_MINUTE = (8, 32), 16


def examined_count(cfg: CfgNode) -> int:
    affordable = _IMAGES_A_MINUTE * (cfg.SOLVER.MINUTES or np.inf)
    return cfg.ADAPT.LABELLER_IMAGES or int(np.clip(affordable, *_IMAGES))


class Examiner:
    def __init__(self, cfg: CfgNode, data: RunData) -> None:
        self._cfg, self.data = cfg, data
        self.known = data.views["source"].sample_every_class(examined_count(cfg))
        self.labeller, self.ap50 = cache(self._labeller), cache(self._ap50)
        self.can_have = cache(self._can_have)

    def _labeller(self, name: str) -> Labeller:
        affordable = max(_CPU_SIDE, learnable_shortest_side(self.data.views["source"]))
        return build_labeller(name, self._cfg, self.data.class_names, self.data.views, affordable)

    def _can_have(self, name: str) -> bool:
        try:
            self.labeller(name)
        except InputError as error:
            logger.warning("Going on without a pretrained detector. %s", error)
            return False
        return True

    def _ap50(self, name: str) -> np.ndarray:
        """(K,); NaN for a class that is taken on trust."""
        labeller, names = self.labeller(name), np.array(self.data.class_names)
        is_named = (
            isinstance(labeller, PretrainedDetector) and labeller.match.members.any(axis=1).all()
        )
        if is_named and self.data.source_is_model_labelled:
            return np.full(len(names), 100.0)
        ap50 = labeller.examine(self.known)
        if not np.isnan(ap50).any():
            logger.info("AP50 of %s on the source: %s.", labeller.name, figures(names, ap50))
        if len(unknown := names[ap50 < KNOWS_A_CLASS]):
            logger.info("%s does not know %s.", labeller.name, listing(unknown))
        if self.data.source_is_model_labelled:
            # A weaker model's labels show which classes it knows, and could only fail it wrongly.
            return np.where(ap50 >= KNOWS_A_CLASS, 100.0, ap50)
        return ap50


def figures(class_names: np.ndarray, ap50: np.ndarray) -> str:
    return listing(f"{name} {own:.0f}" for name, own in zip(class_names, ap50, strict=True))
