"""From a config and its weights to a model."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY
from torch.overrides import TorchFunctionMode

from .. import host
from ..config.io import editable, merge
from ..modeling import DETECTORS, Detector, DomainAdaptiveDetector
from ..plugins import look_up
from .hub import is_hub_model, read_hub_model
from .normalization import take_normalization
from .weights import Weights, load_weights, read_weights
from .zoo import is_zoo_model, read_zoo_model

logger = logging.getLogger(__name__)
_WRAPPER = DomainAdaptiveDetector.__name__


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


def read_model(location: str, queries: Sequence[str] = ()) -> Weights:
    """A file or URL, a name in Detectron2's zoo, or a `transformers` model's hub name or folder.

    `queries` are the classes for an open-vocabulary model to find.
    """
    if is_zoo_model(location):
        return read_zoo_model(location)
    if is_hub_model(location):
        return read_hub_model(location, queries)
    return read_weights(location)


def read_model_weights(cfg: CfgNode, assumed_classes: Sequence[str] = ()) -> Weights | None:
    """Reads MODEL.WEIGHTS. The keys that were fitted to its data take its values in `cfg`."""
    if not cfg.MODEL.WEIGHTS:
        return None
    stated = [str(name) for name in cfg.MODEL.CLASS_NAMES]
    weights = read_model(cfg.MODEL.WEIGHTS, stated or assumed_classes)
    if not weights.backbone_only:
        weights.class_names = weights.class_names or stated or list(assumed_classes)
        merge(
            cfg, {key: weights.settings[key] for key in cfg.FIT_TO_DATA if key in weights.settings}
        )
        cfg.FIT_TO_DATA = []
        cfg.MODEL.THRESHOLDS = cfg.MODEL.THRESHOLDS or weights.settings.get("MODEL.THRESHOLDS", [])
        take_normalization(cfg, weights.settings)
    return weights


def _is_a_wrapper(name: str) -> bool:
    kind = dict(META_ARCH_REGISTRY).get(name)
    return isinstance(kind, type) and issubclass(kind, DomainAdaptiveDetector)


def wrap_detector(cfg: CfgNode, num_classes: int) -> None:
    """Makes `cfg` describe the wrapper, also where it named a bare detector."""
    if not _is_a_wrapper(cfg.MODEL.META_ARCHITECTURE):
        cfg.MODEL.DETECTOR, cfg.MODEL.META_ARCHITECTURE = cfg.MODEL.META_ARCHITECTURE, _WRAPPER
    for key, part in ("MASK_ON", "masks"), ("KEYPOINT_ON", "keypoints"):
        if cfg.MODEL[key]:
            logger.warning("This detector is taken for its boxes. Its %s are dropped.", part)
            cfg.MODEL[key] = False
    kind = look_up("The detector (MODEL.META_ARCHITECTURE)", cfg.MODEL.DETECTOR, DETECTORS)
    look_up("MODEL.BACKBONE.NAME", cfg.MODEL.BACKBONE.NAME, BACKBONE_REGISTRY)
    merge(cfg, {kind.num_classes_key: num_classes})


def build_model(
    cfg: CfgNode, class_names: Sequence[str], weights: Weights | None
) -> DomainAdaptiveDetector:
    """The same config and weights always give the same model."""
    cfg = editable(cfg)
    wrap_detector(cfg, len(class_names))
    device = host.require_device(cfg.MODEL.DEVICE)
    cfg.MODEL.TIMM.PRETRAINED &= weights is None
    torch.manual_seed(max(cfg.SEED, 0))
    alone = cfg.MODEL.META_ARCHITECTURE == _WRAPPER and not cfg.ADAPT.TERMS
    all_loaded = alone and weights and weights.class_names == list(class_names)
    with _NoRandomWeights() if all_loaded else nullcontext():
        model = META_ARCH_REGISTRY.get(cfg.MODEL.META_ARCHITECTURE)(cfg)
    if weights:
        load_weights(model.detector, weights, class_names)
    return model.to(device)


def without_terms(cfg: CfgNode) -> CfgNode:
    cfg = editable(cfg)
    cfg.ADAPT.TERMS = []
    if _is_a_wrapper(cfg.MODEL.META_ARCHITECTURE):
        cfg.MODEL.META_ARCHITECTURE = _WRAPPER
    return cfg
