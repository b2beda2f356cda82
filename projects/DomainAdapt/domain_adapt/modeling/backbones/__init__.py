"""Importing this package registers its backbones with Detectron2."""

from . import frozen_vit, timm_backbones, vgg  # noqa: F401
