"""Images far larger than the training ones: overlapping tiles, and the whole for large objects."""

from collections.abc import Iterable, Iterator
from itertools import groupby, product

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.layers import batched_nms
from detectron2.structures import Boxes, Instances
from PIL import Image

from ..config.io import derive
from ..data.augmentation import inference_scale, is_far_larger
from ..data.loading import inference_record
from ..modeling import Detector
from ..ops.box_fusion import SAME_OBJECT_IOU
from .cores import map_on_cores

_MOST_TILE_PIXELS = 1600**2  # as the network sees them
_MOST_IMAGES_A_SIDE = 4
_PROBES, _PROBE_SHARE = 4, 0.75
_SURE_SCORE = 0.5
_EDGE = 2  # pixels; a box this near a tile's inner edge is cut by it
Window = tuple[int, int, int, int]


def needs_tiles(cfg: CfgNode, size: tuple[int, int]) -> bool:
    return cfg.TEST.TILES and is_far_larger(size, cfg.INPUT.SOURCE_SIZE)


def _detect(cfg: CfgNode, detector: Detector, image: Image.Image) -> Instances:
    return detector.detect([inference_record(cfg, image)])[0].to("cpu")


def _best_score(found: Instances) -> float:
    return max(found.scores.tolist(), default=0.0)


def _starts(length: int, side: int, overlap: float) -> list[int]:
    count = max(1, int(np.ceil((length - overlap) / (side - overlap))))
    return np.linspace(0, max(0, length - side), count).round().astype(int).tolist()


def _windows(size: tuple[int, int], tile: np.ndarray, overlap: np.ndarray) -> list[Window]:
    starts = map(_starts, size, tile.tolist(), overlap.tolist())
    return [(x, y, *np.minimum(np.add(tile, (x, y)), size).tolist()) for x, y in product(*starts)]


def _is_a_sharper_photograph(
    cfg: CfgNode, detector: Detector, image: Image.Image, whole: Instances
) -> bool:
    """Whether the objects have grown with the image. The detector is then sure of something in the
    whole, and less sure in parts of the source's size, where it would find only false objects."""
    if _best_score(whole) < _SURE_SCORE:
        return False
    parts = _windows(image.size, np.array(cfg.INPUT.SOURCE_SIZE[::-1]), np.zeros(2))
    probes = (parts[index] for index in np.random.default_rng(0).permutation(len(parts))[:_PROBES])
    scores = [_best_score(_detect(cfg, detector, image.crop(window))) for window in probes]
    return bool(np.mean(scores) < _PROBE_SHARE * _best_score(whole))


def detect_image(cfg: CfgNode, detector: Detector, image: Image.Image) -> Instances:
    """On the CPU, best first."""
    whole = _detect(cfg, detector, image)
    if not needs_tiles(cfg, image.size) or _is_a_sharper_photograph(cfg, detector, image, whole):
        return whole
    usual = np.array(cfg.INPUT.SOURCE_SIZE[::-1])
    scale = inference_scale(usual[0], usual[1], cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST)
    # A convolutional detector takes several images' worth at once, and so repeats less overlap.
    room = (_MOST_TILE_PIXELS / usual.prod()) ** 0.5 / scale if detector.takes_any_size else 1
    across = int(np.clip(room, 1, _MOST_IMAGES_A_SIDE))
    overlap = usual * min(1, across / 2)

    large = (whole.pred_boxes.tensor[:, 2:] - whole.pred_boxes.tensor[:, :2]).numpy() > overlap
    parts = [whole[torch.from_numpy(large.any(axis=1))]]

    def detect_tile(window: Window) -> Instances:
        tile, own = image.crop(window), cfg
        if across > 1:
            sides = {"INPUT.MIN_SIZE_TEST": round(scale * min(tile.size))}
            own = derive(cfg, sides | {"INPUT.MAX_SIZE_TEST": round(scale * max(tile.size)) + 1})
        return _placed(_detect(own, detector, tile), window, image.size)

    with detector.keeping_more(across**2):
        windows = _windows(image.size, across * usual, overlap)
        parts += map_on_cores(detect_tile, windows, cfg.MODEL.DEVICE == "cpu")
    found = Instances.cat(parts)
    return found[
        batched_nms(found.pred_boxes.tensor, found.scores, found.pred_classes, SAME_OBJECT_IOU)
    ]


def detect_images(
    cfg: CfgNode, detector: Detector, images: Iterable[Image.Image]
) -> Iterator[tuple[Image.Image, Instances]]:
    """The same for a stream of images. A large one shares its tiles among the cores."""

    def detect(image: Image.Image) -> tuple[Image.Image, Instances]:
        return image, detect_image(cfg, detector, image)

    for are_large, alike in groupby(images, lambda image: needs_tiles(cfg, image.size)):
        yield from map_on_cores(detect, alike, cfg.MODEL.DEVICE == "cpu" and not are_large)


def _placed(found: Instances, window: Window, size: tuple[int, int]) -> Instances:
    """A tile's detections in the whole image, less those that its inner edges cut."""
    edges, boxes = torch.tensor(window), found.pred_boxes.tensor + torch.tensor(window[:2] * 2)
    is_inner = edges != torch.tensor([0, 0, *size])
    kept = ~(((boxes - edges).abs() <= _EDGE) & is_inner).any(dim=1)
    return Instances(size[::-1], **found.get_fields() | {"pred_boxes": Boxes(boxes)})[kept]
