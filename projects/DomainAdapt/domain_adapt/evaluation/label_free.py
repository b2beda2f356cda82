"""Judging detectors on images that have no labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from detectron2.config import CfgNode

from ..data.image_set import ImageSet
from ..modeling import Detector
from .coco import coco_scores
from .inference import detection_table
from .labelling import as_labels

_LEAST_FOUND = 0.5  # of what the first candidate finds
_MARGIN = 0.8  # of the best steadiness; more training wins unless it is clearly less steady


class Judgement(NamedTuple):
    steadiness: float  # 0 to 100
    objects: float  # confident detections an image


def judged_count(total_steps: int) -> int:
    """How many images a judgement reads: few enough to cost a small part of a run."""
    return min(max(total_steps // 30, 8), 100)


def judge(
    cfg: CfgNode, detector: Detector, class_names: Sequence[str], images: ImageSet
) -> Judgement:
    """Steadiness is the AP of a second look, mirrored and larger, against the first one's confident
    detections. A detector that has none scores 0."""
    first = as_labels(
        images, detection_table(cfg, detector, images), class_names, cfg.ADAPT.TEACHER
    )
    second = detection_table(cfg, detector, images, second_look=True)
    scores = coco_scores(replace(first, boxes=first.objects), second)
    return Judgement(scores["AP"], len(first.objects) / len(images))


def choose(candidates: dict[str, Judgement]) -> str:
    """Of detectors in the order of their training, the last that has neither collapsed nor become
    unsteady. One that keeps only the easiest objects looks steady, hence the count."""
    least = _LEAST_FOUND * next(iter(candidates.values())).objects
    sound = {name: each.steadiness for name, each in candidates.items() if each.objects >= least}
    return [name for name, value in sound.items() if value >= _MARGIN * max(sound.values())][-1]
