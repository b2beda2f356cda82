"""With no detector named, `auto` starts from the better of a pretrained one and the small one."""

import logging
import math
from tempfile import TemporaryDirectory

import numpy as np
from detectron2.config import CfgNode

from ..config.io import derive, editable
from ..config.limits import check_limits
from ..config.methods import apply_method
from ..labelling import OwnDetector
from ..labelling.trust import KNOWS_A_CLASS
from ..methods import DEFAULT_DETECTOR
from .examiner import Examiner
from .run import Run
from .run_data import RunData, load_run_data, locate_data
from .run_folder import RunFolder

logger = logging.getLogger(__name__)
# Of the budget. By then the small detector is about as far below its final score on the source as
# that score is above its score on the target.
_TRIAL_SHARE = 0.15


def run_from_the_better(small: CfgNode, pretrained: CfgNode, resume: bool) -> Run:
    """Both configs name the same data, budget and folder."""
    folder = RunFolder(small.OUTPUT_DIR)
    folder.require_writable(resume)
    if resume and (planned := folder.planned_settings()):
        was_pretrained = planned["MODEL.DETECTOR"] == pretrained.MODEL.DETECTOR
        return Run(pretrained if was_pretrained else small, resume)
    check_limits(cfg := editable(small))
    locate_data(cfg)
    examiner, name = Examiner(cfg, load_run_data(cfg)), pretrained.MODEL.WEIGHTS
    if not examiner.can_have(name):
        return Run(small, resume, examiner)

    present = np.array([*examiner.known.class_counts().values()]) > 0
    ap50, good = examiner.ap50(name)[present], cfg.ADAPT.GUARD.MIN_AP50
    is_better, can_teach = ap50.mean() >= KNOWS_A_CLASS, ap50.max() >= good
    if is_better and ap50.min() < good and cfg.MODEL.DEVICE == "cpu":  # a GPU teaches it the rest
        logger.info("It knows some classes poorly, so the small detector gets a short trial.")
        rival = _trial(cfg, examiner)[present]
        message = "AP50 on the source: %.0f pretrained, %.0f for the small detector after a trial."
        logger.info(message, ap50.mean(), rival.mean())
        is_better, can_teach = ap50.mean() >= rival.mean(), (ap50 >= rival).any()
    if is_better:
        message = "Starting from %s. For a small, fast detector, add --config-file %s."
        logger.info(message, name, DEFAULT_DETECTOR.name)
        return Run(pretrained, resume, examiner)
    logger.info("Starting from the small RetinaNet.")
    return Run(small if can_teach else derive(small, {"ADAPT.PRETRAINED": ""}), resume, examiner)


def _trial(small: CfgNode, examiner: Examiner) -> np.ndarray:
    """(K,): the small detector's AP50 on the examined images, after a short time on the others."""
    source, cfg = examiner.data.views["source"], editable(small)
    others = source.take(np.flatnonzero(~np.isin(source.paths, examiner.known.paths)))
    if not len(others.objects):
        return np.zeros(len(source.class_names))
    apply_method(cfg, "source-only")
    with TemporaryDirectory() as folder:
        budget = {
            "OUTPUT_DIR": folder,
            "SOLVER.MINUTES": _TRIAL_SHARE * cfg.SOLVER.MINUTES,
            "SOLVER.MAX_ITER": math.ceil(_TRIAL_SHARE * cfg.SOLVER.MAX_ITER),
        }
        state, _ = Run(derive(cfg, budget), data=RunData({"source": others}, {})).execute()
        return OwnDetector(state.detector(state.chosen)).examine(examiner.known)
