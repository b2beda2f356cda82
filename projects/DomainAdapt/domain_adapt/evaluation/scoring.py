"""A detector's scores on a labelled set."""

from collections.abc import Sequence
from typing import Any

from detectron2.config import CfgNode

from ..data.image_set import ImageSet
from ..inference.detecting import detect_all
from ..modeling import Detector
from .evaluators import COCOBoxEvaluator, VOCBoxEvaluator

Scores = dict[str, Any]


def score_detector(
    cfg: CfgNode, detector: Detector, class_names: Sequence[str], images: ImageSet
) -> dict[str, Scores]:
    """{"bbox": COCO's scores, "voc07": ..., "voc_area": ...}"""
    evaluators = [COCOBoxEvaluator(images, class_names), VOCBoxEvaluator(images, class_names)]
    for record, instances in detect_all(cfg, detector, images):
        for evaluator in evaluators:
            evaluator.process([record], [{"instances": instances}])
    return {name: scores for each in evaluators for name, scores in each.evaluate().items()}


def headline(results: dict[str, Scores]) -> Scores:
    """The form of results.json and of `domainadapt evaluate`."""
    return {key: results["bbox"][key] for key in ("AP", "AP50", "AP75", "per_class")}
