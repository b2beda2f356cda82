"""Running a detector over a set."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.structures import Instances
from detectron2.utils import comm
from tqdm import tqdm

from ..data.image_set import ImageSet
from ..data.loading import InferenceBatches, Record, load
from ..modeling import Detector
from .detections import DETECTION, tabulate_instances
from .evaluators import COCOBoxEvaluator, VOCBoxEvaluator

Scores = dict[str, Any]
_SECOND_LOOK_SCALE = 1.25


def detect_all(
    cfg: CfgNode, detector: Detector, images: ImageSet, *, mirrored: bool = False
) -> Iterator[tuple[Record, Instances]]:
    """This rank's share of the images, in no set order. The detector is left in eval mode."""
    detector.eval()
    batches = InferenceBatches(cfg, images)
    share = range(comm.get_rank(), len(batches), comm.get_world_size())
    hidden = None if comm.is_main_process() else True  # None: only when not on a terminal
    for records in tqdm(load(cfg, batches, share), "Detecting", len(share), False, disable=hidden):
        shown = (
            [record | {"image": record["image"].flip(2)} for record in records]
            if mirrored
            else records
        )
        yield from zip(records, detector.detect(shown), strict=True)


def detection_table(
    cfg: CfgNode, detector: Detector, images: ImageSet, *, second_look: bool = False
) -> np.ndarray:
    """The detections of all ranks, in image order. A second look is at a larger image, and a
    mirrored one where training mirrors them."""
    cfg, mirrored = cfg.clone(), second_look and cfg.INPUT.RANDOM_FLIP == "horizontal"
    for key in ("MIN_SIZE_TEST", "MAX_SIZE_TEST") if second_look else ():
        cfg.INPUT[key] = round(_SECOND_LOOK_SCALE * cfg.INPUT[key])
    tables = [np.empty(0, DETECTION)]
    for record, found in detect_all(cfg, detector, images, mirrored=mirrored):
        tables.append(tabulate_instances(record["position"], found))
        if mirrored:
            xyxy = tables[-1]["xyxy"]
            xyxy[:, ::2] = record["width"] - xyxy[:, 2::-2]
    table = np.concatenate(comm.all_gather(np.concatenate(tables)))
    return table[table["image"].argsort(kind="stable")]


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
