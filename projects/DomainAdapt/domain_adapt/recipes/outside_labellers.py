"""The labellers of ADAPT.LABELLERS. They do not change, so a run examines each of them once."""

import logging
from functools import cached_property

import numpy as np
from detectron2.config import CfgNode

from ..errors import InputError, listing
from ..labelling.pretrained import PredictionsFile, build_labeller
from ..labelling.trust import KNOWS_A_CLASS
from .run_data import RunData
from .schedule import divide_steps

logger = logging.getLogger(__name__)
_EXAMINED_IMAGES = 32


class OutsideLabellers:
    def __init__(self, cfg: CfgNode, data: RunData) -> None:
        names, self._data = [str(name) for name in cfg.ADAPT.LABELLERS], data
        if names and not any(slot.is_a_round for slot in divide_steps(cfg, 1)):
            raise InputError("--labeller needs a method that labels the target, such as auto.")
        self.all = [build_labeller(n, cfg, data.class_names, data.require("target")) for n in names]
        self.pretrained = np.array([each.pretrained for each in self.all], bool)

    @cached_property
    def ap50(self) -> np.ndarray:
        """(L, K) on source images; NaN for a class that is taken on trust."""
        names, rows = np.array(self._data.class_names), []
        known = self._data.views["source"].sample_every_class(_EXAMINED_IMAGES)
        for labeller in self.all:
            rows.append(row := labeller.examine(known))
            if not np.isnan(row).any():
                logger.info("AP50 of %s on the source: %s.", labeller.name, figures(names, row))
            if len(unknown := names[row < KNOWS_A_CLASS]):
                logger.info("%s is not used for %s.", labeller.name, listing(unknown))
        return np.array(rows).reshape(len(rows), len(names))

    @property
    def knows(self) -> np.ndarray:
        """(L, K)"""
        return ~(self.ap50 < KNOWS_A_CLASS)

    @property
    def are_free(self) -> bool:
        """Whether all that know a class have labelled the whole target already."""
        useful = zip(self.all, self.knows.any(axis=1), strict=True)
        return all(isinstance(each, PredictionsFile) for each, knows in useful if knows)


def figures(class_names: np.ndarray, ap50: np.ndarray) -> str:
    return listing(f"{name} {own:.0f}" for name, own in zip(class_names, ap50, strict=True))
