"""From what a user asked for, the data and the host to the one config of a run."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from detectron2.config import CfgNode
from detectron2.utils import comm

from ..checkpoint.building import read_model_weights, wrap_detector
from ..checkpoint.normalization import normalize_for_trunk
from ..checkpoint.weights import Weights
from ..config.io import Settings, editable
from ..config.limits import check_limits
from ..data.image_set import DROPPED, match_classes
from .examiner import Examiner, examined_count
from .fitting import CAPS, fit_to_data, keep_fitted
from .fitting_pretrained import fit_pretrained, is_pretrained
from .run_data import RunData, load_run_data, locate_data
from .run_folder import RunFolder
from .schedule import BURN_IN, divide_steps


class Resolved(NamedTuple):
    cfg: CfgNode  # frozen
    examiner: Examiner  # it holds the data
    given: Weights | None  # MODEL.WEIGHTS


def _located(name: str) -> str:
    """A path becomes absolute, so that the saved config works from any folder."""
    path = Path(name).expanduser()
    return str(path.absolute()) if name and path.exists() else name


def resolve(asked: CfgNode, resume: bool, data: RunData | Examiner | None = None) -> Resolved:
    """Reads and checks the data and the weights, and writes nothing."""
    cfg, folder = editable(asked), RunFolder(asked.OUTPUT_DIR)
    cfg.OUTPUT_DIR, cfg.SEED = str(folder.path), max(cfg.SEED, 0)
    check_limits(cfg)
    slots = divide_steps(cfg, 1)
    if not isinstance(data, RunData):
        locate_data(cfg)
    examiner = data if isinstance(data, Examiner) else Examiner(cfg, data or load_run_data(cfg))
    class_names, source = examiner.data.class_names, examiner.data.views["source"]

    cfg.MODEL.WEIGHTS = _located(cfg.MODEL.WEIGHTS)
    resumed = folder.planned_settings() if resume else None
    _settle_labellers(cfg, examiner, resumed)
    if is_pretrained(cfg):
        fit_pretrained(cfg, examiner, resumed)
    if resumed:
        keep_fitted(cfg, resumed)
    caps = [key for key in cfg.FIT_TO_DATA if key in CAPS]  # no weights depend on these
    given = read_model_weights(cfg, class_names)
    cfg.FIT_TO_DATA = cfg.FIT_TO_DATA or caps
    if given and given.class_names != list(class_names):
        cfg.MODEL.THRESHOLDS = []
    if given and is_pretrained(cfg):
        given = replace(given, class_names=list(class_names))  # as COLUMNS has matched them
    if given and DROPPED not in match_classes(class_names, given.class_names):
        entries = zip(cfg.ADAPT.STAGES, slots, strict=True)
        kept = [entry for entry, slot in entries if slot.name != BURN_IN]
        cfg.ADAPT.STAGES, cfg.ADAPT.LABEL_AFTER = kept or cfg.ADAPT.STAGES, 0
    wrap_detector(cfg, len(class_names))
    fit_to_data(cfg, source)
    normalize_for_trunk(cfg, resumed)
    cfg.freeze()
    return Resolved(cfg, examiner, given)


def _settle_labellers(cfg: CfgNode, examiner: Examiner, resumed: Settings | None) -> None:
    adapt = cfg.ADAPT
    adapt.LABELLERS = [_located(str(name)) for name in adapt.LABELLERS]
    adapt.LABELLER_IMAGES = examined_count(cfg)
    if resumed:
        adapt.PRETRAINED = resumed.get("ADAPT.PRETRAINED", "")
    elif adapt.LABELLERS:
        adapt.PRETRAINED = ""
    elif adapt.PRETRAINED and is_pretrained(cfg):
        # On a CPU, the few images that it could label are worth less than the source's.
        adapt.PRETRAINED = "" if cfg.MODEL.DEVICE == "cpu" else cfg.MODEL.WEIGHTS
    elif name := _located(adapt.PRETRAINED):
        adapt.PRETRAINED = name if all(comm.all_gather(examiner.can_have(name))) else ""
