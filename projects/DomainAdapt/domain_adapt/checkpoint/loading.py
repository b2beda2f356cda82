"""A finished detector, from whatever names it."""

from collections.abc import Sequence
from pathlib import Path

from detectron2.config import CfgNode

from .. import host
from ..config.io import default_config, merge, merge_file
from ..errors import InputError
from .building import Trained, build_model, read_model, read_model_weights, without_terms


def detector_config(
    weights: str | Path,
    config_file: str | Path | None = None,
    classes: Sequence[str] | None = None,
    *,
    wanted: Sequence[str] = (),
) -> CfgNode:
    """The config of a model: its own, unless a file is given.

    Args:
        classes: the classes of a stock checkpoint, or what an open-vocabulary model is asked for.
        wanted: what the latter is asked for otherwise.
    """
    cfg, stored = default_config(), read_model(str(weights), classes or wanted)
    if classes and stored.class_names and list(classes) != stored.class_names:
        raise InputError(f"--classes: {weights} names its own classes. Leave it out.")
    if config_file:
        merge_file(cfg, config_file)
    elif stored.settings:
        merge(cfg, stored.settings, str(weights))
    else:
        raise InputError(f"{weights} does not describe its architecture. Add --config-file.")
    merge(cfg, {"MODEL.WEIGHTS": weights})
    if classes or (stored.class_names == list(wanted) and wanted):
        merge(cfg, {"MODEL.CLASS_NAMES": list(classes or wanted)})
    return cfg


def load_trained(cfg: CfgNode) -> Trained:
    cfg = without_terms(cfg)
    weights = read_model_weights(cfg)
    if weights is None or weights.backbone_only:
        raise InputError(f"MODEL.WEIGHTS must name a whole detector, not {cfg.MODEL.WEIGHTS!r}.")
    if not weights.class_names:
        raise InputError(f"{weights.origin} does not name its classes. Add --classes.")
    host.keep_freed_memory()
    detector = build_model(cfg, weights.class_names, weights).detector.eval()
    return Trained(cfg, detector, tuple(weights.class_names))
