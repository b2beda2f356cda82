"""Detectors as adaptation methods see them, by the name of their meta-architecture."""

from .base import Detector, Outputs, Records, SoftTargets
from .dense import DenseDetector, RetinaNetDetector, SSDDetector, require_dense
from .rcnn import FasterRCNNDetector
from .transformers import TransformersAdapter

DETECTORS: dict[str, type[Detector]] = {
    "GeneralizedRCNN": FasterRCNNDetector,
    "RetinaNet": RetinaNetDetector,
    "SSD": SSDDetector,
    "TransformersDetector": TransformersAdapter,
}
__all__ = [
    "DETECTORS",
    "DenseDetector",
    "Detector",
    "FasterRCNNDetector",
    "Outputs",
    "Records",
    "SoftTargets",
    "require_dense",
]
