"""SSD300 (Liu et al., 2016) as a Detectron2 meta-architecture."""

from .model import SSD, per_anchor

__all__ = ["SSD", "per_anchor"]
