"""Translators that learn: DUNIT, and those that its paper compares with. They share their parts."""

from .meta_arch import TRANSLATIONS, JointTranslation
from .translator import Style, Translator

__all__ = ["TRANSLATIONS", "JointTranslation", "Style", "Translator"]
