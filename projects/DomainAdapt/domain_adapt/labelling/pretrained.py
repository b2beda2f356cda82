"""Labellers from outside the run: a pretrained detector, or a file of what any tool found."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode

from ..checkpoint.loading import detector_config, load_trained
from ..checkpoint.zoo import is_zoo_model
from ..config.io import editable, flatten, merge
from ..data.image_set import ImageSet
from ..data.loading import require_view
from ..errors import listing
from ..evaluation.predictions import read_predictions
from ..inference.detecting import detection_table
from ..inference.detections import take_images
from ..plugins import look_up
from .class_matching import learn_match, match_by_name
from .labellers import LABELLER_REGISTRY, Labeller, class_ap50
from .trust import KNOWS_A_CLASS

logger = logging.getLogger(__name__)
_FIRST_IMAGES = 8
_DETECTIONS = 300  # an image; most are of classes that are then dropped
_HOST_KEYS = (
    *("MODEL.DEVICE", "MODEL.PRECISION", "MODEL.FAST_CPU_CONV"),
    *("DATALOADER.NUM_WORKERS", "DATALOADER.AUTO_WORKERS"),
)


class PretrainedDetector(Labeller):
    """Its classes are matched by name until it has been examined."""

    pretrained = True

    def __init__(
        self, cfg: CfgNode, class_names: tuple[str, ...], model: str, cpu_side: int
    ) -> None:
        super().__init__(cfg, class_names)
        is_a_stock_start = model == cfg.MODEL.WEIGHTS and cfg.MODEL.CLASS_NAMES
        own = editable(cfg) if is_a_stock_start else detector_config(model, wanted=class_names)
        self.name = model
        merge(own, {key: flatten(cfg)[key] for key in _HOST_KEYS})
        own.TEST.DETECTIONS_PER_IMAGE = max(own.TEST.DETECTIONS_PER_IMAGE, _DETECTIONS)
        if usual := own.INPUT.MIN_SIZE_TEST:
            affordable = cpu_side if own.MODEL.DEVICE == "cpu" else usual
            own.INPUT.MIN_SIZE_TEST = cfg.ADAPT.LABELLER_SIZE or min(usual, affordable)
        own.MODEL.TRANSFORMERS.TEST_AUGMENTATIONS = []  # more images teach more
        self.trained = load_trained(own)
        self.match = match_by_name(self.trained.class_names, class_names)

    def _detect(self, images: ImageSet) -> np.ndarray:
        return detection_table(self.trained.cfg, self.trained.detector, images)

    def __call__(self, images: ImageSet) -> np.ndarray:
        return self.match(self._detect(images))

    def examine(self, known: ImageSet) -> np.ndarray:
        """Learns which of its classes are the user's. It stops early if it finds very little."""
        first, rest = np.split(np.arange(len(known)), [_FIRST_IMAGES])
        found = self._detect(known.take(first))
        if (ap50 := self._learn(found, known.take(first))).max() >= KNOWS_A_CLASS / 2 and len(rest):
            more = self._detect(known.take(rest))
            more["image"] += len(first)
            ap50 = self._learn(np.concatenate([found, more]), known)
        names = np.array(self.trained.class_names)
        for name, members, own in zip(self.class_names, self.match.members, ap50, strict=True):
            if own >= KNOWS_A_CLASS:
                logger.info("To %s, %s is: %s.", self.name, name, listing(names[members]))
        return ap50

    def _learn(self, found: np.ndarray, known: ImageSet) -> np.ndarray:
        self.match = learn_match(found, self.trained.class_names, known)
        return class_ap50(self.match(found), known)


class PredictionsFile(Labeller):
    """Scored boxes for the target. They cannot be examined, so their classes are trusted."""

    pretrained = True

    def __init__(
        self, cfg: CfgNode, class_names: tuple[str, ...], file: str, target: ImageSet
    ) -> None:
        super().__init__(cfg, class_names)
        self.name = file
        self._found = read_predictions(Path(file), replace(target, class_names=class_names))
        self._positions = {path: index for index, path in enumerate(target.paths.tolist())}

    def __call__(self, images: ImageSet) -> np.ndarray:
        return take_images(
            self._found, np.array([self._positions[p] for p in images.paths.tolist()])
        )

    def examine(self, known: ImageSet) -> np.ndarray:
        return np.where(np.isin(np.arange(len(self.class_names)), self._found["label"]), np.nan, 0)


def build_labeller(
    name: str,
    cfg: CfgNode,
    class_names: tuple[str, ...],
    views: Mapping[str, ImageSet],
    cpu_side: int,
) -> Labeller:
    """For an entry of ADAPT.LABELLERS. On a CPU, a model's images have `cpu_side` at most."""
    if name.lower().endswith(".json"):
        return PredictionsFile(cfg, class_names, name, require_view(views, "target"))
    if name in LABELLER_REGISTRY or (name.isidentifier() and not is_zoo_model(name)):
        return look_up("ADAPT.LABELLERS", name, LABELLER_REGISTRY)(cfg, class_names)
    return PretrainedDetector(cfg, class_names, name, cpu_side)
