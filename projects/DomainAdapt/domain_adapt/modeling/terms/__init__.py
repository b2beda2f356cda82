"""Adaptation terms. A method is a list of their names in ADAPT.TERMS."""

from . import adversarial, copm, dcbr, rjca, teacher  # noqa: F401
from .base import TERM_REGISTRY, Step, Term

__all__ = ["TERM_REGISTRY", "Step", "Term"]
