"""A detector's pass over each candidate box, cut out and brought to one size. A bus and a distant
car then look alike to it, and its pixels go where the objects are."""

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from PIL import Image
from torchvision.ops import box_iou
from tqdm import tqdm

from ..data.image_set import ImageSet
from ..data.loading import as_tensor
from ..modeling import Detector
from .detections import DETECTION, suppress, tabulate_instances

_SIDE = 128
_CONTEXT = 2.0  # a window's side, over its candidate's
_LEAST_WINDOW = 32
_LEAST_SCORE = 0.1
_MOST_CANDIDATES = 12  # an image; further ones keep their own scores
_SAME_PLACE_IOU = 0.35
_RELATED_IOU = 0.25


def detect_in_crops(
    cfg: CfgNode, detector: Detector, images: ImageSet, candidates: np.ndarray
) -> np.ndarray:
    """What `detector` finds at the best `candidates` of each image, from all ranks."""
    detector.frozen()
    candidates = suppress(candidates[candidates["score"] >= _LEAST_SCORE], _SAME_PLACE_IOU)
    starts = np.searchsorted(candidates["image"], np.arange(len(images) + 1))
    own = np.unique(candidates["image"])[comm.get_rank() :: comm.get_world_size()]
    tables, hidden = [np.empty(0, DETECTION)], None if comm.is_main_process() else True
    for index in tqdm(own, "Detecting in crops", leave=False, disable=hidden):
        best, rest = np.split(candidates[starts[index] : starts[index + 1]], [_MOST_CANDIDATES])
        tables += [*_detect_around(cfg, detector, images.image(index), best), rest]
    return suppress(np.concatenate(comm.all_gather(np.concatenate(tables))))


def _window(box: np.ndarray, image_size: tuple[int, int]) -> np.ndarray:
    sides = box[2:] - box[:2]
    side = max(_LEAST_WINDOW, _CONTEXT * np.sqrt(sides.prod()), 1.3 * sides.max())
    extent = np.minimum(side, image_size)
    corner = np.clip((box[:2] + box[2:] - extent) / 2, 0, image_size - extent)
    return np.array([*corner, *np.minimum(corner + extent, image_size)])


def _detect_around(
    cfg: CfgNode, detector: Detector, image: Image.Image, candidates: np.ndarray
) -> list[np.ndarray]:
    windows = [_window(box, image.size) for box in candidates["xyxy"]]
    cuts = (image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, tuple(w)) for w in windows)
    records = [{"image": as_tensor(np.array(cut), cfg.INPUT.FORMAT)} for cut in cuts]
    tables = []
    for box, window, instances in zip(candidates, windows, detector.detect(records), strict=True):
        found, (near, far) = tabulate_instances(box["image"], instances), window.reshape(2, 2)
        found["xyxy"] = found["xyxy"] * np.tile((far - near) / _SIDE, 2) + np.tile(near, 2)
        overlaps = box_iou(torch.tensor(found["xyxy"].copy()), torch.tensor(box["xyxy"][None]))
        tables.append(found[overlaps[:, 0].numpy() > _RELATED_IOU][:2])
    return tables
