"""DUNIT (Bhattacharjee et al., 2020): DRIT's translator, made aware of the objects in an image."""

from .meta_arch import DUNIT
from .training import Translation
from .translator import Translator

__all__ = ["DUNIT", "Translation", "Translator"]
