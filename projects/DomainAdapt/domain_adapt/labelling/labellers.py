"""A labeller maps images to scored boxes."""

from collections.abc import Iterable, Sequence

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.registry import Registry
from PIL import Image

from ..checkpoint.building import Trained
from ..data.image_set import DROPPED, ImageSet, match_classes
from ..inference.crops import detect_in_crops
from ..inference.detecting import detection_table
from ..inference.detections import DETECTION
from .fusion import Fusion

LABELLER_REGISTRY = Registry("LABELLER")  # an entry is called as entry(cfg, class_names)


class Labeller:
    """Write `detect` for one image at a time, or `__call__` for a whole set."""

    weight = 2.0  # in the fusion, where the run's own detector has as much

    def __init__(self, cfg: CfgNode, class_names: Sequence[str]) -> None:
        self.cfg, self.class_names = cfg, class_names

    @property
    def name(self) -> str:
        return type(self).__name__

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

    def vote(self, images: ImageSet, fusion: Fusion) -> None:
        fusion.add(self(images), self.weight)


class _DetectorLabeller(Labeller):
    def __init__(self, trained: Trained) -> None:
        super().__init__(trained.cfg, trained.class_names)
        self.detector = trained.detector

    def __call__(self, images: ImageSet) -> np.ndarray:
        return detection_table(self.cfg, self.detector, images)


class OwnDetector(_DetectorLabeller):
    """The detector that is to learn, with test-time augmentation."""

    name = "the detector"

    def vote(self, images: ImageSet, fusion: Fusion) -> None:
        fusion.add(self(images), 1)
        fusion.add(detection_table(self.cfg, self.detector, images, augmented=True), 1)


class SecondDetector(_DetectorLabeller):
    """One that recognises objects well and finds them poorly, such as a head on a frozen backbone.
    After each whole image, it is shown a crop around each box that has been found so far."""

    name = "the labeller"

    def vote(self, images: ImageSet, fusion: Fusion) -> None:
        fusion.add(self(images), 1.5)
        fusion.add(detect_in_crops(self.cfg, self.detector, images, fusion.result()), 2.5)


def label_images(labellers: Iterable[Labeller], images: ImageSet) -> np.ndarray:
    fusion = Fusion()
    for labeller in labellers:
        labeller.vote(images, fusion)
    return fusion.result()
