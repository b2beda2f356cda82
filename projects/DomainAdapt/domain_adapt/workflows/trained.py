"""A finished detector, loaded from the options that the commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from .. import host
from ..checkpoint.building import Trained, build_model, read_model_weights, without_terms
from ..checkpoint.weights import read_weights
from ..config.io import default_config, merge, merge_file
from ..errors import InputError

PathLike = str | Path


def require_apart(output: PathLike, images: PathLike, *, both_ways: bool = False) -> Path:
    """The output folder, which must not lie among the input, where other tools would read it."""
    folder = Path(output).expanduser().absolute()
    written, read = folder.resolve(), Path(images).expanduser().resolve()
    if (
        folder.is_file()
        or written.is_relative_to(read)
        or (both_ways and read.is_relative_to(written))
    ):
        raise InputError(f"--output: {folder} is a file, or among the images. Give another folder.")
    return folder


def merge_options(cfg: CfgNode, options: dict[str, Any]) -> None:
    """Sets the config keys of the options that were given."""
    merge(cfg, {key: value for key, value in options.items() if value is not None}, "options")


def detector_config(
    weights: PathLike, config_file: PathLike | None = None, classes: Sequence[str] | None = None
) -> CfgNode:
    """The config of a checkpoint: the one inside it, unless a file is given."""
    cfg, stored = default_config(), read_weights(str(weights))
    if classes and stored.class_names and list(classes) != stored.class_names:
        raise InputError(f"--classes: {weights} names its own classes. Leave it out.")
    if config_file:
        merge_file(cfg, config_file)
    elif stored.settings:
        merge(cfg, stored.settings, str(weights))
    else:
        raise InputError(f"{weights} does not describe its architecture. Add --config-file.")
    merge_options(cfg, {"MODEL.WEIGHTS": weights, "MODEL.CLASS_NAMES": classes})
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
