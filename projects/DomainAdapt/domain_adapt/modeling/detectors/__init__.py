"""Detectors as adaptation methods see them, by the name of their meta-architecture."""

from .base import Detector, Outputs, Records, SoftTargets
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
    "Outputs",
    "Records",
    "SoftTargets",
    "require_dense",
]
