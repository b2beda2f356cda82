"""Fits a config's image size and anchors to the source's images and boxes."""

from itertools import pairwise

import numpy as np
from detectron2.config import CfgNode

from ..config_io import merge
from ..data.augmentation import inference_scale
from ..data.image_set import ImageSet
from ..errors import require_choice
from .limits import MIN_SIDE

_SMALL_OBJECT_PIXELS = 16  # two cells of the finest map
_SIDE_LIMITS = {"cpu": (224, 340), "cuda": (448, 800)}  # on the square root of an image's area


def fit_to_data(cfg: CfgNode, source: ImageSet) -> None:
    """Sets the keys that FIT_TO_DATA lists, and an empty INPUT.TRAIN_SIZE."""
    for key in cfg.FIT_TO_DATA:
        require_choice("FIT_TO_DATA", key, _FITTERS)
    for key, fit in _FITTERS.items():
        if key in cfg.FIT_TO_DATA:
            merge(cfg, {key: fit(cfg, source)})
    if not cfg.INPUT.TRAIN_SIZE:
        usual = np.median(source.sizes * _scales(cfg, source)[:, None], axis=0)
        cfg.INPUT.TRAIN_SIZE = tuple(
            max(MIN_SIDE, 32 * round(side / 32)) for side in usual[::-1].tolist()
        )


def _scales(cfg: CfgNode, source: ImageSet) -> np.ndarray:
    limits = cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST
    return np.array([inference_scale(w, h, *limits) for w, h in source.sizes.tolist()])


def _box_sides(source: ImageSet) -> np.ndarray:
    xyxy = source.objects["xyxy"]
    return xyxy[:, 2:] - xyxy[:, :2]


def _smallest_class(sizes: np.ndarray, source: ImageSet, percentile: float) -> float:
    labels = source.objects["label"]
    return min(float(np.percentile(sizes[labels == k], percentile)) for k in np.unique(labels))


def _shortest_side(cfg: CfgNode, source: ImageSet) -> int:
    """The least at which three quarters of every class can be seen. It never enlarges images."""
    image_areas = source.sizes.prod(axis=1)[source.objects["image"]]
    shares = np.sqrt(_box_sides(source).prod(axis=1) / image_areas)
    limits = _SIDE_LIMITS["cpu" if cfg.MODEL.DEVICE == "cpu" else "cuda"]
    side = np.clip(_SMALL_OBJECT_PIXELS / _smallest_class(shares, source, 25), *limits)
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


_FITTERS = {
    "INPUT.MIN_SIZE_TEST": _shortest_side,
    "MODEL.ANCHOR_GENERATOR.SIZES": _anchor_sizes,
    "MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS": _aspect_ratios,
}
