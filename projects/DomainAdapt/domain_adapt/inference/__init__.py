"""Trained detectors and translators at work on images."""

from . import trained_translator  # noqa: F401
from .translators import TRANSLATOR_REGISTRY, ImageTranslator

__all__ = ["TRANSLATOR_REGISTRY", "ImageTranslator"]
