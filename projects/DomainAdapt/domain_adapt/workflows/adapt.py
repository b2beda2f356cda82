"""`domainadapt adapt`: writes a config, and runs what train_net.py runs."""

import logging
from collections.abc import Sequence
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils import comm

from ..checkpoint.loading import detector_config
from ..config.io import load_config, merge_opts
from ..config.methods import apply_method, take_tuning
from ..errors import InputError, require_choice
from ..methods import DEFAULT_DETECTOR, DEFAULT_METHOD, DEFAULT_MINUTES, METHODS
from ..recipes.fitting import CAPS
from ..recipes.run import Run
from .options import PathLike, merge_options
from .report import write_report

logger = logging.getLogger(__name__)


def adapt(
    source: PathLike | Sequence[PathLike],
    target: PathLike,
    output: PathLike,
    *,
    test: PathLike | None = None,
    method: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    class_map: PathLike | None = None,
    resume: bool = False,
    weights: PathLike | None = None,
    config_file: PathLike | None = None,
    classes: Sequence[str] | None = None,
    labeller: PathLike | Sequence[PathLike] | None = None,
    opts: Sequence[Any] = (),
) -> dict[str, Any]:
    """Trains a detector on one `source` or several, for the images of `target`, into `output`.

    `method` is `auto` by default, unless `config_file` has a method of its own.

    Returns:
        {"before": scores, "after": scores} on `test`; None where there is nothing to score.
    """
    require_choice("--method", DEFAULT_METHOD if method is None else method, METHODS)
    if minutes is not None and steps is not None:
        raise InputError("Give --minutes or --steps, not both.")
    if classes and not weights:
        raise InputError("--classes names the classes of --weights. Give both, or neither.")
    if (
        minutes is None
        and steps is None
        and not {"SOLVER.MAX_ITER", "SOLVER.MINUTES"} & {*opts[::2]}
    ):
        minutes = DEFAULT_MINUTES

    if weights:
        cfg = detector_config(weights, config_file, classes)
        if not config_file:
            take_tuning(cfg)
        cfg.FIT_TO_DATA = list(dict.fromkeys([*cfg.FIT_TO_DATA, *CAPS]))
    else:
        cfg = load_config(config_file or DEFAULT_DETECTOR)
    apply_method(cfg, method)
    options: dict[str, Any] = {
        "DATASETS.PAIR": "",
        "DATASETS.TRAIN": _names(source),
        "DATASETS.TARGET": (str(target),),
        "DATASETS.TEST": (str(test),) if test else (),
        "DATASETS.CLASS_MAP": class_map,
        "OUTPUT_DIR": output,
        "SEED": seed,
        "SOLVER.MINUTES": minutes or 0,
        "SOLVER.MAX_ITER": steps,
    }
    if (labellers := _names(labeller or ())) == ("none",):
        options |= {"ADAPT.LABELLERS": [], "ADAPT.LABELLER.CONFIG": ""}
    elif "none" in labellers:
        raise InputError("--labeller none cannot go with other labellers.")
    elif labellers:
        options["ADAPT.LABELLERS"] = labellers
    merge_options(cfg, options)
    merge_opts(cfg, opts)
    return train(cfg, resume)


def _names(given: PathLike | Sequence[PathLike]) -> tuple[str, ...]:
    return tuple(map(str, [given] if isinstance(given, PathLike) else given))


def train(cfg: CfgNode, resume: bool = False) -> dict[str, Any]:
    """Runs a config to the end."""
    state, results = Run(cfg, resume).execute()
    if comm.is_main_process():
        report = write_report(state, results)
        logger.info("Detector: %s\nReport: %s", state.folder.final_model, report)
    return results
