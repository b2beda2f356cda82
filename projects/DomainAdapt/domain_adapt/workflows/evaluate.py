"""`domainadapt evaluate`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from ..checkpoint.loading import detector_config, load_trained
from ..config.io import default_config, load_config, merge_opts
from ..errors import InputError
from ..evaluation.coco import coco_scores
from ..evaluation.operating_point import precision_and_recall, stored_thresholds
from ..evaluation.predictions import read_with_thresholds
from ..evaluation.scoring import Scores, headline, score_detector
from ..recipes.run_data import compare_classes, load_labelled_sets
from .options import PathLike, merge_options, threshold_options


def evaluate(
    data: PathLike,
    *,
    weights: PathLike | None = None,
    predictions: PathLike | None = None,
    threshold: float | None = None,
    class_map: PathLike | None = None,
    config_file: PathLike | None = None,
    classes: Sequence[str] | None = None,
    opts: Sequence[Any] = (),
) -> Scores:
    """COCO's AP, AP50 and AP75, precision and recall, and each class's AP50, from 0 to 100."""
    if bool(weights) == bool(predictions):
        raise InputError("Give --weights or --predictions, and not both.")

    def with_options(cfg: CfgNode) -> CfgNode:
        merge_options(cfg, {"DATASETS.CLASS_MAP": class_map})
        merge_opts(cfg, [*threshold_options(threshold), *opts])
        return cfg

    reading = load_config(config_file) if config_file else default_config()
    images = load_labelled_sets(with_options(reading), (str(data),))[0].require_boxes()
    if not weights:
        found, thresholds = read_with_thresholds(Path(str(predictions)), images)
        if reading.MODEL.THRESHOLDS:
            thresholds = stored_thresholds(reading, images.class_names)
        scores = coco_scores(images, found) | precision_and_recall(images, found, thresholds)
        return headline({"bbox": scores})
    cfg = detector_config(weights, config_file, classes, wanted=images.class_names)
    trained = load_trained(with_options(cfg))
    compare_classes(images, trained.class_names)
    return headline(score_detector(trained, images))
