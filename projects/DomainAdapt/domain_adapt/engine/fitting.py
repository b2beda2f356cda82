"""Fits a config's image size and anchors to the source, and its networks to the device."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from detectron2.config import CfgNode

from ..config_io import merge
from ..data.augmentation import inference_scale
from ..data.image_set import ImageSet
from ..errors import require_choice
from .limits import MIN_SIDE

# Two cells of the finest map make an object learnable, and three make it easy to find.
_LEARNABLE_PIXELS, _FINDABLE_PIXELS = 16, 22
_SIDE_LIMITS = {"cpu": (224, 450), "cuda": (448, 800)}  # on the square root of an image's area
_GPU_TRUNK, _GPU_WIDTH = "resnet50.tv_in1k", 128


def fit_to_data(cfg: CfgNode, source: ImageSet) -> None:
    """Sets the keys that FIT_TO_DATA lists, and an empty INPUT.TRAIN_SIZE."""
    for key in cfg.FIT_TO_DATA:
        require_choice("FIT_TO_DATA", key, _FITTERS)
    if "INPUT.MIN_SIZE_TEST" not in cfg.FIT_TO_DATA:  # crops suit only a size that was fitted
        cfg.FIT_TO_DATA = [key for key in cfg.FIT_TO_DATA if key != "INPUT.TRAIN_SIZE"]
    for key, fit in _FITTERS.items():
        if key in cfg.FIT_TO_DATA:
            merge(cfg, {key: fit(cfg, source)})
    cfg.INPUT.TRAIN_SIZE = cfg.INPUT.TRAIN_SIZE or _usual_size(cfg, source)


def _usual_size(cfg: CfgNode, source: ImageSet, share: float = 1.0) -> tuple[int, ...]:
    """The height and width of a usual image at test size, or of a `share` of each."""
    usual = share * np.median(source.sizes * _scales(cfg, source)[:, None], axis=0)
    return tuple(max(MIN_SIDE, 32 * round(side / 32)) for side in usual[::-1].tolist())


def _crop_size(cfg: CfgNode, source: ImageSet) -> tuple[int, ...]:
    """Where small objects call for large images, training on crops of them costs less a step."""
    least = _shortest_side(cfg, source, _LEARNABLE_PIXELS)
    return _usual_size(cfg, source, least / cfg.INPUT.MIN_SIZE_TEST)


def _scales(cfg: CfgNode, source: ImageSet) -> np.ndarray:
    limits = cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST
    return np.array([inference_scale(w, h, *limits) for w, h in source.sizes.tolist()])


def _box_sides(source: ImageSet) -> np.ndarray:
    xyxy = source.objects["xyxy"]
    return xyxy[:, 2:] - xyxy[:, :2]


def _smallest_class(sizes: np.ndarray, source: ImageSet, percentile: float) -> float:
    labels = source.objects["label"]
    return min(float(np.percentile(sizes[labels == k], percentile)) for k in np.unique(labels))


def _shortest_side(cfg: CfgNode, source: ImageSet, pixels: int = _FINDABLE_PIXELS) -> int:
    """The least at which three quarters of every class have `pixels`. It never enlarges images."""
    image_areas = source.sizes.prod(axis=1)[source.objects["image"]]
    shares = np.sqrt(_box_sides(source).prod(axis=1) / image_areas)
    least, most = _SIDE_LIMITS["cpu" if cfg.MODEL.DEVICE == "cpu" else "cuda"]
    side = max(
        least, pixels * min(1 / _smallest_class(shares, source, 25), most / _FINDABLE_PIXELS)
    )
    short, long = source.sizes.min(axis=1), source.sizes.max(axis=1)
    shortest = min(side * np.median(np.sqrt(short / long)), np.median(short))
    return max(MIN_SIDE, 32 * round(shortest / 32))


def _anchor_sizes(cfg: CfgNode, source: ImageSet) -> list[list[float]]:
    """RetinaNet's usual sizes, with those of the finest level spread down to the smallest objects.
    Shrinking every level instead leaves each object few anchors, and learning is much slower."""
    sizes = np.sqrt(_box_sides(source).prod(axis=1)) * _scales(cfg, source)[source.objects["image"]]
    smallest = np.clip(_smallest_class(sizes, source, 10), 12, 32)
    starts = [smallest, *(64 * 2**level for level in range(len(cfg.MODEL.RETINANET.IN_FEATURES)))]
    return [np.geomspace(*ends, 3, endpoint=False).round(1).tolist() for ends in pairwise(starts)]


def _aspect_ratios(cfg: CfgNode, source: ImageSet) -> list[list[float]]:
    """The median shape, and one to each side that covers the spread."""
    widths, heights = _box_sides(source).T
    low, middle, high = np.percentile(heights / widths, [10, 50, 90]).tolist()
    return [[round(r, 3) for r in (min(low, middle / 1.5), middle, max(high, middle * 1.5))]]


def _trunk(cfg: CfgNode, _: ImageSet) -> str:
    """MODEL.TIMM.FOLDER holds the weights of the network that the config names."""
    keeps_its_own = cfg.MODEL.DEVICE == "cpu" or cfg.MODEL.TIMM.FOLDER
    return cfg.MODEL.TIMM.NAME if keeps_its_own else _GPU_TRUNK


def _width(cfg: CfgNode, _: ImageSet) -> int:
    return max(cfg.MODEL.FPN.OUT_CHANNELS, 0 if cfg.MODEL.DEVICE == "cpu" else _GPU_WIDTH)


_FITTERS: dict[str, Callable[[CfgNode, ImageSet], object]] = {
    "INPUT.MIN_SIZE_TEST": _shortest_side,
    "INPUT.TRAIN_SIZE": _crop_size,
    "MODEL.ANCHOR_GENERATOR.SIZES": _anchor_sizes,
    "MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS": _aspect_ratios,
    "MODEL.TIMM.NAME": _trunk,
    "MODEL.FPN.OUT_CHANNELS": _width,
}
