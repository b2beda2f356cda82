"""Detectors as adaptation methods see them, by the name of their meta-architecture."""

from .base import Detector, Guesses, Outputs, Records
from .dense import DenseDetector, RetinaNetDetector, SSDDetector, require_dense
from .rcnn import FasterRCNNDetector

DETECTORS: dict[str, type[Detector]] = {
    "GeneralizedRCNN": FasterRCNNDetector,
    "RetinaNet": RetinaNetDetector,
    "SSD": SSDDetector,
}
__all__ = [
    "DETECTORS",
    "DenseDetector",
    "Detector",
    "Guesses",
    "Outputs",
    "Records",
    "require_dense",
]
