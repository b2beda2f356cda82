"""What train_net.py does: Detectron2's usual options, over the same run as `domainadapt adapt`."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog
from detectron2.utils import comm

from .. import tables
from ..checkpoint.building import read_model
from ..checkpoint.loading import detector_config, load_trained
from ..checkpoint.weights import read_weights
from ..config.io import load_config
from ..engine.launch import launch
from ..errors import InputError
from ..evaluation.scoring import Scores, score_detector
from ..files import as_json
from ..inference.trained_translator import TrainedTranslator
from ..outputs import Outputs
from ..plugins import load_plugins
from ..recipes.run_data import (
    compare_classes,
    expand_pair,
    load_labelled_sets,
    load_run_data,
    locate_data,
)
from ..recipes.run_folder import RunFolder
from ..requirements import require
from .adapt import train


def train_net(
    config_file: str,
    opts: list[str],
    *,
    eval_only: bool,
    resume: bool,
    num_gpus: int,
    num_machines: int,
    machine_rank: int,
    dist_url: str,
    plugins: Sequence[str] = (),
    started: float | None = None,
) -> None:
    load_plugins(plugins)
    cfg = load_config(config_file, opts)
    if eval_only and "MODEL.WEIGHTS" not in opts[::2]:
        # A run's config.yaml names the weights that it started from; the result is what to score.
        folder = RunFolder(cfg.OUTPUT_DIR)
        own_config = folder.config.resolve() == Path(config_file).resolve()
        if resume or own_config or not cfg.MODEL.WEIGHTS:
            cfg.MODEL.WEIGHTS = str(folder.final_model)
    work = partial(_score, cfg) if eval_only else partial(_train, cfg, resume, started)
    launch(
        partial(_with_plugins, plugins, work),
        on_gpus=cfg.MODEL.DEVICE != "cpu",
        processes=num_gpus,
        machines=num_machines,
        machine_rank=machine_rank,
        url=dist_url,
    )


def _with_plugins(plugins: Sequence[str], work: Callable[[], None]) -> None:
    load_plugins(plugins)  # a spawned process has imported none
    work()


def _train(cfg: CfgNode, resume: bool, started: float | None) -> None:
    table = tables.before_and_after(train(cfg, resume, started))
    if table and comm.is_main_process():
        print(table)


def _score(cfg: CfgNode) -> None:
    outputs = Outputs(RunFolder(cfg.OUTPUT_DIR).path / "inference", "eval-only")
    outputs.require_replaceable([file := outputs.folder / "scores.json"])
    expand_pair(cfg)
    weights = read_model(cfg.MODEL.WEIGHTS, cfg.MODEL.CLASS_NAMES)
    if not (weights.class_names or cfg.MODEL.CLASS_NAMES):
        cfg.MODEL.CLASS_NAMES = _training_classes(cfg)
    results = score_translation(cfg) if weights.translator else score_config(cfg)
    if comm.is_main_process():
        outputs.write(file, as_json(results))
        for name, by_metric in results.items():
            print(f"{name}\n{tables.side_by_side(by_metric)}")


def _training_classes(cfg: CfgNode) -> list[str]:
    """A stock checkpoint numbers its classes as its training set did."""
    if not cfg.DATASETS.TRAIN:
        raise InputError(f"{cfg.MODEL.WEIGHTS} does not name its classes. Set MODEL.CLASS_NAMES.")
    registered = MetadataCatalog.get(cfg.DATASETS.TRAIN[0]).get("thing_classes")
    return list(registered or load_labelled_sets(cfg, cfg.DATASETS.TRAIN[:1])[0].class_names)


def score_config(cfg: CfgNode) -> dict[str, dict[str, Scores]]:
    """Scores MODEL.WEIGHTS on each of DATASETS.TEST."""
    if not cfg.DATASETS.TEST:
        raise InputError("--eval-only has nothing to score. Set DATASETS.TEST.")
    tests = [test.require_boxes() for test in load_labelled_sets(cfg, cfg.DATASETS.TEST)]
    trained = load_trained(cfg)
    for test in tests:
        compare_classes(test, trained.class_names)
    return {test.origin: score_detector(trained, test) for test in tests}


def score_translation(cfg: CfgNode) -> dict[str, dict[str, Scores]]:
    """Scores the translator in MODEL.WEIGHTS, from DATASETS.TRAIN to DATASETS.TARGET."""
    require("lpips", "torchmetrics")
    from ..evaluation.translator_scoring import score_translator

    locate_data(cfg)
    views = load_run_data(cfg).views
    if "target" not in views:
        raise InputError("A translator is scored against the target's images. Set DATASETS.TARGET.")
    judge = load_trained(detector_config(cfg.TEST.TRANSLATION.DETECTOR or cfg.MODEL.WEIGHTS))
    translator = TrainedTranslator.load(
        read_weights(cfg.MODEL.WEIGHTS), {"MODEL.DEVICE": cfg.MODEL.DEVICE}
    )
    scores = score_translator(cfg, translator, views["source"], views["target"], judge)
    return {views["source"].origin: {"translation": scores}}
