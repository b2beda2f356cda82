"""Trained detectors and translators at work on images."""

from .dunit import DUNITTranslator
from .translators import TRANSLATOR_REGISTRY, ImageTranslator

__all__ = ["TRANSLATOR_REGISTRY", "DUNITTranslator", "ImageTranslator"]
