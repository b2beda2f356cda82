"""Makes Detectron2 know this project: its config keys, its models and its data sets."""

from . import modeling  # noqa: F401
from .config.defaults import add_domain_adapt_config
from .data import catalog  # noqa: F401

__all__ = ["add_domain_adapt_config"]
