"""`domainadapt evaluate`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..config.io import default_config, merge_opts
from ..errors import InputError
from ..evaluation.coco import coco_scores
from ..evaluation.predictions import read_predictions
from ..evaluation.scoring import Scores, headline, score_detector
from ..recipes.run_data import compare_classes, load_labelled_sets
from .trained import PathLike, detector_config, load_trained, merge_options


def evaluate(
    data: PathLike,
    *,
    weights: PathLike | None = None,
    predictions: PathLike | None = None,
    class_map: PathLike | None = None,
    config_file: PathLike | None = None,
    classes: Sequence[str] | None = None,
    opts: Sequence[Any] = (),
) -> Scores:
    """COCO's AP, AP50 and AP75, and each class's AP50, from 0 to 100."""
    if bool(weights) == bool(predictions):
        raise InputError("Give --weights or --predictions, and not both.")
    cfg = detector_config(weights, config_file, classes) if weights else default_config()
    merge_options(cfg, {"DATASETS.CLASS_MAP": class_map})
    merge_opts(cfg, opts)
    images = load_labelled_sets(cfg, (str(data),))[0].require_boxes()
    if predictions:
        return coco_scores(images, read_predictions(Path(predictions), images))
    trained = load_trained(cfg)
    compare_classes(images, trained.class_names)
    return headline(score_detector(trained.cfg, trained.detector, trained.class_names, images))
