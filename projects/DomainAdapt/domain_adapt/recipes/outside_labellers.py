"""The labellers that a run does not train: ADAPT.LABELLERS, or else ADAPT.PRETRAINED."""

from collections.abc import Callable

import numpy as np
from detectron2.config import CfgNode

from ..checkpoint.building import Trained
from ..errors import InputError
from ..labelling.labellers import StartingDetector
from ..labelling.pretrained import PredictionsFile
from ..labelling.trust import KNOWS_A_CLASS
from .examiner import Examiner
from .schedule import divide_steps


class OutsideLabellers:
    def __init__(self, cfg: CfgNode, examiner: Examiner, start: Callable[[], Trained]) -> None:
        """`start` gives the detector that the run starts from."""
        self._examiner, self._names = examiner, [str(name) for name in cfg.ADAPT.LABELLERS]
        labels_the_target = any(slot.is_a_round for slot in divide_steps(cfg, 1))
        if self._names and not labels_the_target:
            raise InputError("--labeller needs a method that labels the target, such as auto.")
        self.all = [examiner.labeller(name) for name in self._names]
        if not self._names and labels_the_target and (name := cfg.ADAPT.PRETRAINED):
            is_the_start = name == cfg.MODEL.WEIGHTS
            self._names = [name]
            self.all = [StartingDetector(start()) if is_the_start else examiner.labeller(name)]
        self.pretrained = np.array([each.pretrained for each in self.all], bool)

    @property
    def ap50(self) -> np.ndarray:
        """(L, K) on source images; NaN for a class that is taken on trust."""
        rows = [self._examiner.ap50(name) for name in self._names]
        return np.array(rows).reshape(len(rows), len(self._examiner.data.class_names))

    @property
    def knows(self) -> np.ndarray:
        """(L, K)"""
        return ~(self.ap50 < KNOWS_A_CLASS)

    @property
    def are_free(self) -> bool:
        """Whether all that know a class have labelled the whole target already."""
        useful = zip(self.all, self.knows.any(axis=1), strict=True)
        return all(isinstance(each, PredictionsFile) for each, knows in useful if knows)
