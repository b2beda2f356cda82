"""From a config and its weights to a model."""

from collections.abc import Sequence

import torch
from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY

from .. import host
from ..config_io import merge
from ..errors import InputError, require_choice
from ..modeling import DETECTORS, TERM_REGISTRY, DomainAdaptiveDetector
from .weights import Weights, load_weights, read_weights

_WRAPPER = DomainAdaptiveDetector.__name__


def read_model_weights(cfg: CfgNode, assumed_classes: Sequence[str] = ()) -> Weights | None:
    """Reads MODEL.WEIGHTS. The keys that were fitted to its data take its values in `cfg`."""
    if not cfg.MODEL.WEIGHTS:
        return None
    weights = read_weights(cfg.MODEL.WEIGHTS)
    if not weights.backbone_only:
        stated = [str(name) for name in cfg.MODEL.CLASS_NAMES]
        if stated and weights.class_names and stated != weights.class_names:
            raise InputError(f"--classes: {weights.origin} names its own classes. Leave it out.")
        weights.class_names = weights.class_names or stated or list(assumed_classes)
        merge(
            cfg, {key: weights.settings[key] for key in cfg.FIT_TO_DATA if key in weights.settings}
        )
        cfg.FIT_TO_DATA = []
    return weights


def wrap_detector(cfg: CfgNode, num_classes: int) -> None:
    """Makes `cfg` describe the wrapper, also where it named a bare detector."""
    if cfg.MODEL.META_ARCHITECTURE != _WRAPPER:
        cfg.MODEL.DETECTOR, cfg.MODEL.META_ARCHITECTURE = cfg.MODEL.META_ARCHITECTURE, _WRAPPER
    require_choice("The detector (MODEL.META_ARCHITECTURE)", cfg.MODEL.DETECTOR, DETECTORS)
    require_choice("MODEL.BACKBONE.NAME", cfg.MODEL.BACKBONE.NAME, dict(BACKBONE_REGISTRY))
    merge(cfg, {DETECTORS[cfg.MODEL.DETECTOR].num_classes_key: num_classes})


def build_model(
    cfg: CfgNode, class_names: Sequence[str], weights: Weights | None
) -> DomainAdaptiveDetector:
    """The same config and weights always give the same model."""
    cfg = cfg.clone()
    wrap_detector(cfg, len(class_names))
    for term in cfg.ADAPT.TERMS:
        require_choice("ADAPT.TERMS", term, dict(TERM_REGISTRY))
    device = host.require_device(cfg.MODEL.DEVICE)
    cfg.MODEL.TIMM.PRETRAINED &= weights is None
    torch.manual_seed(max(cfg.SEED, 0))
    model = DomainAdaptiveDetector(cfg)
    if weights:
        load_weights(model.detector, weights, class_names)
    return model.to(device)


def without_terms(cfg: CfgNode) -> CfgNode:
    cfg = cfg.clone()
    cfg.ADAPT.TERMS = []
    return cfg
