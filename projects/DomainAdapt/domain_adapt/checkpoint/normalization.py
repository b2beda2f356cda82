"""Gives a config the pixel mean and spread that its weights were trained with.

The config takes them once, so every copy of the detector has them. A value that differs from
Detectron2's default and from the shipped configs' is the user's own, and stays.
"""

from detectron2.config import CfgNode, get_cfg
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from ..config.io import Settings, flatten, merge
from ..modeling.backbones.timm_models import pretrained_config

_KEYS = "MODEL.PIXEL_MEAN", "MODEL.PIXEL_STD"
_TIMM_BACKBONES = {
    "build_frozen_vit_backbone",
    "build_retinanet_timm_fpn_backbone",
    "build_ssd_vgg16_backbone",
    "build_timm_backbone",
    "build_timm_fpn_backbone",
}


def _in_pixel_values(*statistics: tuple[float, ...]) -> Settings:
    scaled = ([round(255 * value, 6) for value in channels] for channels in statistics)
    return dict(zip(_KEYS, scaled, strict=True))


def take_normalization(cfg: CfgNode, settings: Settings) -> None:
    """Takes the mean and spread that `settings` has, where the user has set none."""
    own, stock = flatten(cfg), flatten(get_cfg())
    shipped = _in_pixel_values(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
    unset = [key for key in _KEYS if own[key] in (stock[key], shipped[key])]
    merge(cfg, {key: settings[key] for key in unset if key in settings})


def normalize_for_trunk(cfg: CfgNode, resumed: Settings | None = None) -> None:
    """For a run that starts from a pretrained timm network. A resumed one keeps what it had."""
    model = cfg.MODEL
    if model.WEIGHTS or not model.TIMM.PRETRAINED or model.BACKBONE.NAME not in _TIMM_BACKBONES:
        return
    if resumed:
        take_normalization(cfg, resumed)
        return
    network, own = pretrained_config(model.TIMM.NAME), flatten(cfg)
    order = -1 if cfg.INPUT.FORMAT == "BGR" else 1
    wanted = _in_pixel_values(network.mean, network.std)
    take_normalization(cfg, {k: v[::order] for k, v in wanted.items() if v != own[k]})
