"""What train_net.py does: Detectron2's usual options, over the same run as `domainadapt adapt`."""

from functools import partial

from detectron2.config import CfgNode
from detectron2.utils import comm

from .. import tables
from ..config_io import load_config
from ..engine.launch import launch
from ..engine.run_data import compare_classes, expand_pair, load_labelled_sets
from ..engine.run_folder import RunFolder
from ..errors import InputError
from ..evaluation.inference import Scores, score_detector
from ..files import write_json
from .adapt import train
from .trained import load_trained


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
) -> None:
    cfg = load_config(config_file, opts)
    if eval_only and "MODEL.WEIGHTS" not in opts[::2]:
        # A run's config.yaml names the weights that it started from; the result is what to score.
        folder = RunFolder(cfg.OUTPUT_DIR)
        own_config = folder.config.exists() and folder.config.samefile(config_file)
        if resume or own_config or not cfg.MODEL.WEIGHTS:
            cfg.MODEL.WEIGHTS = str(folder.final_model)
    launch(
        partial(_score, cfg) if eval_only else partial(_train, cfg, resume),
        on_gpus=cfg.MODEL.DEVICE != "cpu",
        processes=num_gpus,
        machines=num_machines,
        machine_rank=machine_rank,
        url=dist_url,
    )


def _train(cfg: CfgNode, resume: bool) -> None:
    table = tables.before_and_after(train(cfg, resume))
    if table and comm.is_main_process():
        print(table)


def _score(cfg: CfgNode) -> None:
    results = score_config(cfg)
    if comm.is_main_process():
        write_json(RunFolder(cfg.OUTPUT_DIR).path / "inference" / "scores.json", results)
        for name, by_metric in results.items():
            print(f"{name}\n{tables.side_by_side(by_metric)}")


def score_config(cfg: CfgNode) -> dict[str, dict[str, Scores]]:
    """Scores MODEL.WEIGHTS on each of DATASETS.TEST."""
    expand_pair(cfg)
    if not cfg.DATASETS.TEST:
        raise InputError("--eval-only has nothing to score. Set DATASETS.TEST.")
    tests = [test.require_boxes() for test in load_labelled_sets(cfg, cfg.DATASETS.TEST)]
    trained = load_trained(cfg, assumed_classes=tests[0].class_names)
    for test in tests:
        compare_classes(test, trained.class_names)
    return {
        test.origin: score_detector(trained.cfg, trained.detector, trained.class_names, test)
        for test in tests
    }
