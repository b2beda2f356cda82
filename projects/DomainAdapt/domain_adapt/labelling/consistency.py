"""Augmentation consistency: judging detectors on images that have no labels."""

import math
from dataclasses import replace
from typing import NamedTuple

from ..checkpoint.building import Trained
from ..data.image_set import ImageSet
from ..inference.detecting import detection_table
from .noise import CLEAR, score_on, with_error
from .thresholds import as_pseudo_labels

_LEAST_FOUND = 0.5  # of what the first candidate finds
_MARGIN = 0.8  # of the best consistency; more training wins unless it is clearly less consistent


class Judgement(NamedTuple):
    consistency: float  # 0 to 100
    objects: float  # confident detections an image
    noise: float  # the consistency's standard error


def judged_count(total_steps: int) -> int:
    """How many images a judgement reads: few enough to cost a small part of a run."""
    return min(max(total_steps // 30, 8), 100)


class Consistency:
    """The AP of a detector's detections under test-time augmentation, against its confident ones
    without it. A detector that has none scores 0."""

    def __init__(self, trained: Trained, images: ImageSet) -> None:
        plain, augmented = (
            detection_table(trained.cfg, trained.detector, images, augmented=each)
            for each in (False, True)
        )
        labels = as_pseudo_labels(images, plain, trained.class_names, trained.cfg.ADAPT.TEACHER)
        self.found, self.confident = plain, labels.objects
        self.score = score_on(replace(labels, boxes=labels.objects), augmented, "AP")
        consistency, noise = with_error(self.score, len(images))
        self.judgement = Judgement(consistency, len(labels.objects) / len(images), noise)


def judge(trained: Trained, images: ImageSet) -> Judgement:
    return Consistency(trained, images).judgement


def choose(candidates: dict[str, Judgement], source_ap50: dict[str, float]) -> str:
    """Of detectors in the order of their training, the last that has not collapsed, and that no
    other beats by more than noise. One that keeps only easy objects looks consistent, hence the
    count. A half-trained one finds too much and can be consistently wrong, so each counts only as
    far as it has learnt the source."""
    first, best = next(iter(candidates)), max(source_ap50.values())
    least = _LEAST_FOUND * candidates[first].objects * (source_ap50[first] / best if best else 1)
    sound = [name for name, each in candidates.items() if each.objects >= least]

    def beats(rival_name: str, name: str) -> bool:
        rival, own = candidates[rival_name], candidates[name]
        lead = _MARGIN * rival.consistency - own.consistency
        is_clear = lead > CLEAR * math.hypot(_MARGIN * rival.noise, own.noise)
        return is_clear and source_ap50[rival_name] >= _MARGIN * source_ap50[name]

    return [name for name in sound if not any(beats(rival, name) for rival in sound)][-1]
