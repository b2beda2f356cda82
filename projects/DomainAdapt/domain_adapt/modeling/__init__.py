"""Detectors and adaptation terms. Importing this package registers them with Detectron2."""

from . import backbones, baselines, i3net, mean_teacher  # noqa: F401
from .detectors import DETECTORS, Detector, Outputs
from .meta_arch import DomainAdaptiveDetector
from .ssd import SSD
from .terms import TERM_REGISTRY, Step, Term
from .translation import JointTranslation

__all__ = [
    "DETECTORS",
    "SSD",
    "TERM_REGISTRY",
    "Detector",
    "DomainAdaptiveDetector",
    "JointTranslation",
    "Outputs",
    "Step",
    "Term",
]
