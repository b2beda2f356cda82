"""Fits a config's image size, anchors and caps to the source, and its networks to the device."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from math import ceil
from typing import Any

import numpy as np
from detectron2.config import CfgNode

from ..config.io import default_config, flatten, merge
from ..config.limits import MIN_SIDE
from ..data.augmentation import inference_scale
from ..data.image_set import ImageSet
from ..errors import InputError, require_choice

# Two cells of the finest map make an object learnable, and three make it easy to find.
_LEARNABLE_PIXELS, _FINDABLE_PIXELS = 16, 22
_SIDE_LIMITS = {"cpu": (224, 450), "cuda": (448, 800)}  # on the square root of an image's area
_MOST_PIXELS = 20_000_000  # of an image at test size; detecting in it takes a few GB
_RARE_COUNT, _RARE_SHARE = 10, 0.05  # a class with fewer boxes by both may be stray clicks
_GPU_TRUNK, _GPU_WIDTH = "resnet50.tv_in1k", 128
# What each cap allows for one object. The shipped values suit images of up to 50.
CAPS = {
    "TEST.DETECTIONS_PER_IMAGE": 2,
    "MODEL.RETINANET.TOPK_CANDIDATES_TEST": 20,
    "MODEL.SSD.TOPK_CANDIDATES_TEST": 4,
    "MODEL.RPN.PRE_NMS_TOPK_TRAIN": 10,
    "MODEL.RPN.POST_NMS_TOPK_TRAIN": 6,
    "MODEL.RPN.PRE_NMS_TOPK_TEST": 6,
    "MODEL.RPN.POST_NMS_TOPK_TEST": 4,
}


def fit_to_data(cfg: CfgNode, source: ImageSet) -> None:
    """Sets the keys that FIT_TO_DATA lists, and an empty INPUT.TRAIN_SIZE or SOURCE_SIZE."""
    for key in cfg.FIT_TO_DATA:
        require_choice("FIT_TO_DATA", key, _FITTERS)
    fits_size = "INPUT.MIN_SIZE_TEST" in cfg.FIT_TO_DATA
    if not fits_size:  # these suit only a size that was fitted
        dependent = "INPUT.MAX_SIZE_TEST", "INPUT.TRAIN_SIZE"
        cfg.FIT_TO_DATA = [key for key in cfg.FIT_TO_DATA if key not in dependent]
    for key, fit in _FITTERS.items():
        if key in cfg.FIT_TO_DATA:
            merge(cfg, {key: fit(cfg, source)})
    if not cfg.INPUT.TRAIN_SIZE:
        shortest = _affordable_side(cfg, source, _FINDABLE_PIXELS) if fits_size else np.inf
        cfg.INPUT.TRAIN_SIZE = _usual_size(cfg, source, shortest)
    if not cfg.INPUT.SOURCE_SIZE:
        cfg.INPUT.SOURCE_SIZE = tuple(
            np.percentile(source.sizes, 90, axis=0)[::-1].astype(int).tolist()
        )


def keep_fitted(cfg: CfgNode, saved: Mapping[str, Any]) -> None:
    """Takes what would be fitted from a run's `saved` settings, so that the run resumes also under
    a version that fits otherwise."""
    keys = [*cfg.FIT_TO_DATA, *([] if cfg.INPUT.TRAIN_SIZE else ["INPUT.TRAIN_SIZE"])]
    settings = {**flatten(default_config()), **saved}
    merge(cfg, {key: settings[key] for key in keys if key in _FITTERS})


def _rounded(side: float) -> int:
    return max(MIN_SIDE, 32 * round(side / 32))


def _usual_size(cfg: CfgNode, source: ImageSet, shortest: float) -> tuple[int, ...]:
    """The height and width of a usual image at test size, or with a side of `shortest` if less."""
    scales = np.minimum(_scales(cfg, source), shortest / source.sizes.min(axis=1))
    return tuple(map(_rounded, np.median(source.sizes * scales[:, None], axis=0)[::-1].tolist()))


def _crop_size(cfg: CfgNode, source: ImageSet) -> tuple[int, ...]:
    """Where small objects call for large images, training on crops of them costs less a step.
    A crop must still hold the large objects, or the detector never sees one whole."""
    lengths = _box_sides_at_test_size(cfg, source).max(axis=1)
    least, most = (_affordable_side(cfg, source, n) for n in (_LEARNABLE_PIXELS, _FINDABLE_PIXELS))
    return _usual_size(cfg, source, float(np.clip(np.percentile(lengths, 95), least, most)))


def _scales(cfg: CfgNode, source: ImageSet) -> np.ndarray:
    limits = cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST
    return np.array([inference_scale(w, h, *limits) for w, h in source.sizes.tolist()])


def _box_sides(source: ImageSet) -> np.ndarray:
    xyxy = source.objects["xyxy"]
    return xyxy[:, 2:] - xyxy[:, :2]


def _box_sides_at_test_size(cfg: CfgNode, source: ImageSet) -> np.ndarray:
    return _box_sides(source) * _scales(cfg, source)[source.objects["image"], None]


def _smallest_class(sizes: np.ndarray, source: ImageSet, percentile: float) -> float:
    labels = source.objects["label"]
    return min(float(np.percentile(sizes[labels == k], percentile)) for k in np.unique(labels))


def _shortest_side(cfg: CfgNode, source: ImageSet) -> int:
    return max(_affordable_side(cfg, source, _FINDABLE_PIXELS), learnable_shortest_side(source))


def learnable_shortest_side(source: ImageSet) -> int:
    return _rounded(_learnable_side(source, source.sizes.min(axis=1)))


def _longest_side(cfg: CfgNode, source: ImageSet) -> int:
    """Raised only where it would undo the shortest side and lose objects, as in a panorama."""
    learnable = _learnable_side(source, source.sizes.max(axis=1))
    return max(cfg.INPUT.MAX_SIZE_TEST, _rounded(learnable))


def _learnable_side(source: ImageSet, sides: np.ndarray) -> float:
    """The least length for `sides`, one an image, at which three quarters of every class are
    learnable or keep all of their pixels."""
    images, labels = source.objects["image"], source.objects["label"]
    wanted = np.minimum(_LEARNABLE_PIXELS / np.sqrt(_box_sides(source).prod(axis=1)), 1)
    scales = np.minimum(wanted, np.sqrt(_MOST_PIXELS / source.sizes.prod(axis=1))[images])
    common = np.bincount(labels) >= min(_RARE_COUNT, _RARE_SHARE * len(labels))
    lengths = []
    for label in np.flatnonzero(common) if common.any() else np.unique(labels):
        rows = labels == label
        if np.median(scales[rows] / wanted[rows]) < 0.5:
            raise InputError(
                f"{source.origin}: its {source.class_names[label]} boxes are too small to learn in "
                f"images of {_MOST_PIXELS // 10**6} megapixels, the most that is chosen. Tile the "
                "images, or set INPUT.MIN_SIZE_TEST, INPUT.MAX_SIZE_TEST and INPUT.TRAIN_SIZE."
            )
        lengths.append(float(np.percentile(scales[rows] * sides[images[rows]], 75)))
    return max(lengths)


def _affordable_side(cfg: CfgNode, source: ImageSet, pixels: int) -> int:
    """The least shortest side at which three quarters of every class have `pixels`, within what a
    step on the device can afford. It never enlarges images."""
    image_areas = source.sizes.prod(axis=1)[source.objects["image"]]
    shares = np.sqrt(_box_sides(source).prod(axis=1) / image_areas)
    least, most = _SIDE_LIMITS["cpu" if cfg.MODEL.DEVICE == "cpu" else "cuda"]
    side = max(
        least, pixels * min(1 / _smallest_class(shares, source, 25), most / _FINDABLE_PIXELS)
    )
    short, long = source.sizes.min(axis=1), source.sizes.max(axis=1)
    shortest = min(side * np.median(np.sqrt(short / long)), np.median(short))
    return _rounded(shortest)


def _anchor_sizes(cfg: CfgNode, source: ImageSet) -> list[list[float]]:
    """RetinaNet's usual sizes, with those of the finest level spread down to the smallest objects.
    Shrinking every level instead leaves each object few anchors, and learning is much slower."""
    sizes = np.sqrt(_box_sides_at_test_size(cfg, source).prod(axis=1))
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


def _cap(key: str, cfg: CfgNode, source: ImageSet) -> int:
    """Room for the objects of the source's fullest image, and for wrong guesses among them."""
    most = 50 * ceil(np.bincount(source.objects["image"]).max() / 50)
    return max(flatten(cfg)[key], CAPS[key] * most if most > 50 else 0)


_FITTERS: dict[str, Callable[[CfgNode, ImageSet], object]] = {
    "INPUT.MIN_SIZE_TEST": _shortest_side,
    "INPUT.MAX_SIZE_TEST": _longest_side,
    "INPUT.TRAIN_SIZE": _crop_size,
    "MODEL.ANCHOR_GENERATOR.SIZES": _anchor_sizes,
    "MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS": _aspect_ratios,
    "MODEL.TIMM.NAME": _trunk,
    "MODEL.FPN.OUT_CHANNELS": _width,
    **{key: partial(_cap, key) for key in CAPS},
}
