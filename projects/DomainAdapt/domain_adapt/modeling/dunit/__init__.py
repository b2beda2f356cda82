"""DUNIT (Bhattacharjee et al., 2020): DRIT's translator, made aware of the objects in an image."""

from .training import Translation
from .translator import Translator

__all__ = ["Translation", "Translator"]
