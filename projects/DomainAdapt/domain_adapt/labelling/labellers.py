"""A labeller maps images to scored boxes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.registry import Registry
from PIL import Image

from ..checkpoint.building import Trained
from ..data.image_set import DROPPED, ImageSet, match_classes
from ..evaluation.coco import coco_scores
from ..inference.crops import detect_in_crops
from ..inference.detecting import detection_table
from ..inference.detections import DETECTION
from .fusion import Fusion

LABELLER_REGISTRY = Registry("LABELLER")  # an entry is called as entry(cfg, class_names)


class Labeller:
    """Write `detect` for one image at a time, or `__call__` for a whole set."""

    weight = 2.0  # in the fusion, where the run's own detector has as much
    # True for one that did not learn from the source. Its score there then says as much about the
    # target as the detector's says little, and it labels its classes in the detector's place.
    pretrained = False

    def __init__(self, cfg: CfgNode, class_names: Sequence[str]) -> None:
        self.cfg, self.class_names = cfg, class_names
        self.name = type(self).__name__

    def detect(self, image: Image.Image) -> Iterable[tuple[Sequence[float], str, float]]:
        """For each object: x1, y1, x2, y2 in pixels, its class's name, and a score from 0 to 1."""
        raise NotImplementedError

    def __call__(self, images: ImageSet) -> np.ndarray:
        """A table of DETECTION in image order, the same on every rank."""
        own = range(comm.get_rank(), len(images), comm.get_world_size())
        found = [(index, *each) for index in own for each in self.detect(images.image(index))]
        labels = match_classes([name for _, _, name, _ in found], self.class_names)
        rows = [(i, box, k, score) for (i, box, _, score), k in zip(found, labels, strict=True)]
        table = np.concatenate(comm.all_gather(np.array(rows, DETECTION)))
        table = table[table["label"] != DROPPED]
        return table[table["image"].argsort(kind="stable")]

    def examine(self, known: ImageSet) -> np.ndarray:
        """(K,): each class's AP50. A class with no box in `known` has shown nothing, and gets 0."""
        return class_ap50(self(known), known) if len(known) else np.zeros(len(self.class_names))


def class_ap50(found: np.ndarray, known: ImageSet) -> np.ndarray:
    found = found[known.labelled_classes()[found["image"], found["label"]]]
    scores = coco_scores(known, found)["per_class"]
    return np.array([scores.get(name, 0.0) for name in known.class_names])


class StartingDetector(Labeller):
    """The pretrained detector that a run starts from. It learns what it finds with its test-time
    augmentation."""

    pretrained = True

    def __init__(self, trained: Trained) -> None:
        super().__init__(trained.cfg, trained.class_names)
        self.name, self.detector = trained.cfg.MODEL.WEIGHTS, trained.detector

    def __call__(self, images: ImageSet) -> np.ndarray:
        return detection_table(self.cfg, self.detector, images)


class RunDetector(Labeller, ABC):
    """One that the run has trained. It labels anew in each round."""

    def __init__(self, trained: Trained) -> None:
        super().__init__(trained.cfg, trained.class_names)
        self.detector = trained.detector

    def __call__(self, images: ImageSet) -> np.ndarray:
        return detection_table(self.cfg, self.detector, images)

    @abstractmethod
    def vote(self, images: ImageSet, fusion: Fusion, classes: np.ndarray) -> None:
        """Adds its passes, for these `classes` (K,) alone."""


class OwnDetector(RunDetector):
    """The detector that is to learn, with test-time augmentation."""

    def vote(self, images: ImageSet, fusion: Fusion, classes: np.ndarray) -> None:
        fusion.add(self(images), classes)
        fusion.add(detection_table(self.cfg, self.detector, images, augmented=True), classes)


class SecondDetector(RunDetector):
    """One that recognises objects well and finds them poorly, such as a head on a frozen backbone.
    After each whole image, it is shown a crop around each box that has been found so far."""

    def vote(self, images: ImageSet, fusion: Fusion, classes: np.ndarray) -> None:
        fusion.add(self(images), 1.5 * classes)
        fusion.add(detect_in_crops(self.cfg, self.detector, images, fusion.result()), 2.5 * classes)
