"""From what a user asked for, the data and the host to the one config of a run."""

from pathlib import Path
from typing import NamedTuple

from detectron2.config import CfgNode

from ..checkpoint.building import read_model_weights, wrap_detector
from ..checkpoint.normalization import normalize_for_trunk
from ..checkpoint.weights import Weights
from ..config.io import editable
from ..config.limits import check_limits
from ..data.image_set import DROPPED, match_classes
from ..errors import InputError
from ..modeling import DETECTORS
from .fitting import CAPS, fit_to_data, keep_fitted
from .run_data import RunData, load_run_data, locate_data
from .run_folder import RunFolder
from .schedule import BURN_IN, divide_steps


class Resolved(NamedTuple):
    cfg: CfgNode  # frozen
    data: RunData
    given: Weights | None  # MODEL.WEIGHTS


def _located(name: str) -> str:
    """A path becomes absolute, so that the saved config works from any folder."""
    path = Path(name).expanduser()
    return str(path.absolute()) if name and path.exists() else name


def resolve(asked: CfgNode, resume: bool, data: RunData | None = None) -> Resolved:
    """Reads and checks the data and the weights, and writes nothing."""
    cfg, folder = editable(asked), RunFolder(asked.OUTPUT_DIR)
    cfg.OUTPUT_DIR, cfg.SEED = str(folder.path), max(cfg.SEED, 0)
    check_limits(cfg)
    slots = divide_steps(cfg, 1)
    if data is None:
        locate_data(cfg)
        data = load_run_data(cfg)

    cfg.MODEL.WEIGHTS = _located(cfg.MODEL.WEIGHTS)
    cfg.ADAPT.LABELLERS = [_located(str(name)) for name in cfg.ADAPT.LABELLERS]
    if resumed := folder.planned_settings() if resume else None:
        keep_fitted(cfg, resumed)
    caps = [key for key in cfg.FIT_TO_DATA if key in CAPS]  # no weights depend on these
    given = read_model_weights(cfg, data.class_names)
    cfg.FIT_TO_DATA = cfg.FIT_TO_DATA or caps
    if given and DROPPED not in match_classes(data.class_names, given.class_names):
        entries = zip(cfg.ADAPT.STAGES, slots, strict=True)
        kept = [entry for entry, slot in entries if slot.name != BURN_IN]
        cfg.ADAPT.STAGES, cfg.ADAPT.LABEL_AFTER = kept or cfg.ADAPT.STAGES, 0
    wrap_detector(cfg, len(data.class_names))
    if not DETECTORS[cfg.MODEL.DETECTOR].trainable:
        raise InputError(
            f"{cfg.MODEL.WEIGHTS or cfg.MODEL.DETECTOR} cannot be trained here. Give it as "
            "--labeller, and it teaches a detector that can."
        )
    fit_to_data(cfg, data.views["source"])
    normalize_for_trunk(cfg, resumed)
    cfg.freeze()
    return Resolved(cfg, data, given)
