"""A detector's scores on a labelled set."""

from typing import Any

import numpy as np

from ..checkpoint.building import Trained
from ..data.image_set import ImageSet
from ..inference.detecting import detection_table
from .coco import coco_scores
from .evaluators import in_classes_of, labels_in, relabel
from .operating_point import precision_and_recall, stored_thresholds
from .voc import voc_scores

Scores = dict[str, Any]


def detect_for_scoring(trained: Trained, images: ImageSet) -> np.ndarray:
    """Its detections, in the set's classes."""
    labels = labels_in(images, trained.class_names)
    return relabel(detection_table(trained.cfg, trained.detector, images), labels)


def score_detector(
    trained: Trained, images: ImageSet, found: np.ndarray | None = None
) -> dict[str, Scores]:
    """{"bbox": COCO's scores, "voc07": ..., "voc_area": ...}. `found` saves detecting again."""
    found = detect_for_scoring(trained, images) if found is None else found
    names = trained.class_names
    thresholds = in_classes_of(images, names, stored_thresholds(trained.cfg, names))
    scores = coco_scores(images, found, by_size=True)
    return {"bbox": scores | precision_and_recall(images, found, thresholds)} | voc_scores(
        images, found
    )


def headline(results: dict[str, Scores]) -> Scores:
    """The form of results.json and of `domainadapt evaluate`."""
    return {
        key: results["bbox"][key]
        for key in ("AP", "AP50", "AP75", "precision", "recall", "per_class")
    }
