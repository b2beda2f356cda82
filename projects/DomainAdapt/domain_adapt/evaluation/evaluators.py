"""A detector's classes matched to a set's by name, and a Detectron2 evaluator that does so."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from ..data.image_set import DROPPED, ImageSet, match_classes
from ..errors import InputError, listing
from ..inference.detections import DETECTION, tabulate_instances
from .coco import coco_scores


def labels_in(images: ImageSet, class_names: Sequence[str]) -> np.ndarray:
    """The set's label for each of a detector's classes, or DROPPED."""
    labels = match_classes(class_names, images.class_names)
    if (labels == DROPPED).all():
        raise InputError(
            f"{images.origin} has none of the detector's classes: it has "
            f"{listing(images.class_names)}, and the detector has {listing(class_names)}. "
            "Match them with --class-map."
        )
    return labels


def in_classes_of(images: ImageSet, class_names: Sequence[str], values: np.ndarray) -> np.ndarray:
    """A detector's values by class, in the set's order. A class that it lacks gets 1."""
    labels, own = labels_in(images, class_names), np.ones(len(images.class_names))
    own[labels[labels != DROPPED]] = values[labels != DROPPED]
    return own


def relabel(detections: np.ndarray, labels: np.ndarray) -> np.ndarray:
    detections = detections[labels[detections["label"]] != DROPPED]
    detections["label"] = labels[detections["label"]]
    return detections


class COCOBoxEvaluator(DatasetEvaluator):
    def __init__(self, images: ImageSet, class_names: Sequence[str]) -> None:
        """`class_names` are the detector's."""
        self.images = images
        self._labels = labels_in(images, class_names)
        self._positions = {image_id: index for index, image_id in enumerate(images.ids.tolist())}
        self.reset()

    def reset(self) -> None:
        self._tables = [np.empty(0, DETECTION)]

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        for record, output in zip(inputs, outputs, strict=True):
            image = self._positions[record["image_id"]]
            self._tables.append(tabulate_instances(image, output["instances"]))

    def _detections(self) -> np.ndarray:
        """Those of all ranks, in an order that does not depend on how many there are."""
        table = np.concatenate(comm.all_gather(np.concatenate(self._tables)))
        return relabel(table[table["image"].argsort(kind="stable")], self._labels)

    def evaluate(self) -> dict[str, Any]:
        return {"bbox": coco_scores(self.images, self._detections(), by_size=True)}
