"""Pseudo-labels: who makes them, how their boxes are fused, and which are kept."""

from .labellers import LABELLER_REGISTRY, Labeller, OwnDetector, SecondDetector

__all__ = ["LABELLER_REGISTRY", "Labeller", "OwnDetector", "SecondDetector"]
