"""From a config and its weights to a model."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY
from torch.overrides import TorchFunctionMode

from .. import host
from ..config_io import merge
from ..errors import require_choice
from ..modeling import DETECTORS, DUNIT, TERM_REGISTRY, Detector, DomainAdaptiveDetector
from .normalization import take_normalization
from .weights import Weights, load_weights, read_weights

_WRAPPER = DomainAdaptiveDetector.__name__
_WRAPPERS = {wrapper.__name__: wrapper for wrapper in (DomainAdaptiveDetector, DUNIT)}


@dataclass
class Trained:
    cfg: CfgNode
    detector: Detector
    class_names: tuple[str, ...]


class _NoRandomWeights(TorchFunctionMode):
    """Drawing weights that a checkpoint then replaces takes longer than all the rest of loading."""

    _DRAWS = frozenset({"kaiming_uniform_", "normal_", "uniform_"})

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in self._DRAWS:
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))


def read_model_weights(cfg: CfgNode, assumed_classes: Sequence[str] = ()) -> Weights | None:
    """Reads MODEL.WEIGHTS. The keys that were fitted to its data take its values in `cfg`."""
    if not cfg.MODEL.WEIGHTS:
        return None
    weights = read_weights(cfg.MODEL.WEIGHTS)
    if not weights.backbone_only:
        stated = [str(name) for name in cfg.MODEL.CLASS_NAMES]
        weights.class_names = weights.class_names or stated or list(assumed_classes)
        merge(
            cfg, {key: weights.settings[key] for key in cfg.FIT_TO_DATA if key in weights.settings}
        )
        cfg.FIT_TO_DATA = []
        take_normalization(cfg, weights.settings)
    return weights


def wrap_detector(cfg: CfgNode, num_classes: int) -> None:
    """Makes `cfg` describe the wrapper, also where it named a bare detector."""
    if cfg.MODEL.META_ARCHITECTURE not in _WRAPPERS:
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
    alone = cfg.MODEL.META_ARCHITECTURE == _WRAPPER and not cfg.ADAPT.TERMS
    all_loaded = alone and weights and weights.class_names == list(class_names)
    with _NoRandomWeights() if all_loaded else nullcontext():
        model = _WRAPPERS[cfg.MODEL.META_ARCHITECTURE](cfg)
    if weights:
        load_weights(model.detector, weights, class_names)
    return model.to(device)


def without_terms(cfg: CfgNode) -> CfgNode:
    cfg = cfg.clone()
    cfg.ADAPT.TERMS = []
    if cfg.MODEL.META_ARCHITECTURE in _WRAPPERS:
        cfg.MODEL.META_ARCHITECTURE = _WRAPPER
    return cfg
