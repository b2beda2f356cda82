"""Running a detector over a set."""

from collections.abc import Iterator, Sequence
from typing import Any

from detectron2.config import CfgNode
from detectron2.structures import Instances
from detectron2.utils import comm
from tqdm import tqdm

from ..data.image_set import ImageSet
from ..data.loading import InferenceBatches, Record, load
from ..modeling import Detector
from .evaluators import COCOBoxEvaluator, VOCBoxEvaluator

Scores = dict[str, Any]


def detect_all(
    cfg: CfgNode, detector: Detector, images: ImageSet
) -> Iterator[tuple[Record, Instances]]:
    """This rank's share of the images, in no set order. The detector is left in eval mode."""
    detector.eval()
    batches = InferenceBatches(cfg, images)
    share = range(comm.get_rank(), len(batches), comm.get_world_size())
    hidden = None if comm.is_main_process() else True  # None: only when not on a terminal
    for records in tqdm(load(cfg, batches, share), "Detecting", len(share), False, disable=hidden):
        yield from zip(records, detector.detect(records), strict=True)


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
