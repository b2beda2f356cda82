"""`domainadapt adapt`: writes a config, and runs what train_net.py runs."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils import comm

from ..checkpoint.loading import detector_config
from ..config.io import load_config, merge_opts
from ..config.methods import apply_method, take_tuning
from ..errors import InputError, require_choice
from ..methods import (
    DEFAULT_DETECTOR,
    DEFAULT_METHOD,
    DEFAULT_MINUTES,
    METHODS,
    PRETRAINED_DETECTOR,
)
from ..outputs import Outputs
from ..recipes.fitting import CAPS
from ..recipes.fitting_pretrained import is_pretrained
from ..recipes.run import Run
from ..recipes.start import run_from_the_better
from ..recipes.state import RunState
from .labels import write_labels
from .options import PathLike, merge_options
from .report import write_report

logger = logging.getLogger(__name__)
# Keys that suit any detector. Whoever sets another has the small one in mind.
_FOR_ANY = (
    *("MODEL.DEVICE", "MODEL.PRECISION", "MODEL.FAST_CPU_CONV", "DATALOADER.", "DATASETS.", "SEED"),
    *("SOLVER.MINUTES", "SOLVER.MAX_ITER", "SOLVER.CHECKPOINT_", "TEST.EVAL_PERIOD"),
    *("OUTPUT_DIR", "ADAPT.PRETRAINED"),
)


def adapt(
    source: PathLike | Sequence[PathLike] | None = None,
    target: PathLike | None = None,
    output: PathLike | None = None,
    *,
    labelled_target: PathLike | None = None,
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
    started: float | None = None,
) -> dict[str, Any]:
    """Trains a detector on one `source` or several, for the images of `target`, into `output`.

    With no source, `weights`, `labelled_target` or `classes` says what to find.
    `method` is `auto` by default, unless `config_file` has a method of its own.
    `minutes` count from this call, or from the time.monotonic() that is `started`.

    Returns:
        {"before": scores, "after": scores} on `test`; None where there is nothing to score.
        Its "verdict" says whether the run helped, as far as that shows without labels.
    """
    started = started or time.monotonic()
    if not (target and output):
        raise InputError("adapt needs a target and an output.")
    require_choice("--method", DEFAULT_METHOD if method is None else method, METHODS)
    if minutes is not None and steps is not None:
        raise InputError("Give --minutes or --steps, not both.")
    if classes and not weights and (source or labelled_target):
        raise InputError(
            "--classes: labelled images name the classes. Leave it out, or add --weights."
        )
    wanted = None
    if classes and not (source or labelled_target) and not (weights and config_file):
        wanted, classes = list(classes), None  # or else they are a stock checkpoint's
    if (
        minutes is None
        and steps is None
        and not {"SOLVER.MAX_ITER", "SOLVER.MINUTES"} & {*opts[::2]}
    ):
        minutes = DEFAULT_MINUTES

    options: dict[str, Any] = {
        "DATASETS.PAIR": "",
        "DATASETS.TRAIN": _names(source or ()),
        "DATASETS.LABELLED_TARGET": _names(labelled_target or ()),
        "DATASETS.CLASSES": wanted,
        "DATASETS.TARGET": (str(target),),
        "DATASETS.TEST": (str(test),) if test else (),
        "DATASETS.CLASS_MAP": class_map,
        "OUTPUT_DIR": output,
        "SEED": seed,
        "SOLVER.MINUTES": minutes or 0,
        "SOLVER.MAX_ITER": steps,
    }
    options |= _labeller_options(_names(labeller or ()))

    def configured(cfg: CfgNode) -> CfgNode:
        apply_method(cfg, method)
        merge_options(cfg, options)
        merge_opts(cfg, opts)
        return cfg

    cfg = configured(_detector(weights, config_file, classes, method))
    names_a_detector = (
        weights or config_file or not all(str(k).startswith(_FOR_ANY) for k in opts[::2])
    )
    if names_a_detector or not cfg.ADAPT.PRETRAINED:
        method = method or (DEFAULT_METHOD if cfg.ADAPT.SELECT else None)
        return _finish(Run(cfg, resume), started, method)
    pretrained = load_config(PRETRAINED_DETECTOR, ["MODEL.WEIGHTS", cfg.ADAPT.PRETRAINED])
    return _finish(
        run_from_the_better(cfg, configured(pretrained), resume), started, DEFAULT_METHOD
    )


def _detector(
    weights: PathLike | None,
    config_file: PathLike | None,
    classes: Sequence[str] | None,
    method: str | None,
) -> CfgNode:
    if not weights:  # a method's config has the small detector that it works with
        return load_config(config_file or (METHODS[method] if method else DEFAULT_DETECTOR))
    cfg = detector_config(weights, config_file, classes)
    if is_pretrained(cfg) and not config_file:  # the run fills in its architecture
        return load_config(PRETRAINED_DETECTOR, ["MODEL.WEIGHTS", weights])
    if not config_file:
        take_tuning(cfg)
    cfg.FIT_TO_DATA = list(dict.fromkeys([*cfg.FIT_TO_DATA, *CAPS]))
    return cfg


def _labeller_options(labellers: tuple[str, ...]) -> dict[str, Any]:
    if labellers == ("none",):
        return {"ADAPT.LABELLERS": [], "ADAPT.PRETRAINED": "", "ADAPT.LABELLER.CONFIG": ""}
    if "none" in labellers:
        raise InputError("--labeller none cannot go with other labellers.")
    return {"ADAPT.LABELLERS": labellers or None}


def _names(given: PathLike | Sequence[PathLike]) -> tuple[str, ...]:
    return tuple(map(str, [given] if isinstance(given, PathLike) else given))


def train(cfg: CfgNode, resume: bool = False, started: float | None = None) -> dict[str, Any]:
    """Runs a config to the end."""
    return _finish(Run(cfg, resume), started)


def _write_images_to_label(state: RunState) -> None:
    """Only once, since the user corrects them in place."""
    if state.to_label and not (folder := state.folder.path / "to-label").exists():
        images, found = state.to_label
        images = replace(images, class_names=state.data.class_names)
        write_labels(Outputs(state.folder.path, "to-label"), folder, "coco", images, found)


def _finish(run: Run, started: float | None, method: str | None = None) -> dict[str, Any]:
    state, results = run.execute(started)
    if comm.is_main_process():
        _write_images_to_label(state)
        report = write_report(state, results, method)
        logger.info("Detector: %s\nReport: %s", state.folder.final_model, report)
    return results
