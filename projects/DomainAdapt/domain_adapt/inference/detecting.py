"""Running a detector over a set."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
from detectron2.config import CfgNode
from detectron2.structures import Instances
from detectron2.utils import comm
from PIL import ImageOps
from tqdm import tqdm

from ..config.io import derive
from ..data.image_set import ImageSet
from ..data.loading import InferenceBatches, Record, load
from ..modeling import Detector
from .cores import map_on_cores
from .detections import DETECTION, tabulate_instances
from .tiles import detect_image, needs_tiles

AUGMENTED_SCALE = 1.25


def detect_all(
    cfg: CfgNode, detector: Detector, images: ImageSet, *, mirrored: bool = False
) -> Iterator[tuple[Record, Instances]]:
    """This rank's share of the images, in no set order. The detector is left frozen."""
    detector.frozen()
    is_large = np.array([needs_tiles(cfg, size) for size in images.sizes.tolist()], bool)
    batches = InferenceBatches(cfg, images, np.flatnonzero(~is_large))
    share = range(comm.get_rank(), len(batches), comm.get_world_size())
    hidden = None if comm.is_main_process() else True  # None: only when not on a terminal

    def detect(records: list[Record]) -> Iterator[tuple[Record, Instances]]:
        shown = (
            [record | {"image": record["image"].flip(2)} for record in records]
            if mirrored
            else records
        )
        return zip(records, detector.detect(shown), strict=True)

    results = map_on_cores(detect, load(cfg, batches, share), cfg.MODEL.DEVICE == "cpu")
    yield from chain.from_iterable(tqdm(results, "Detecting", len(share), False, disable=hidden))
    large = np.flatnonzero(is_large)[comm.get_rank() :: comm.get_world_size()].tolist()
    for index in tqdm(large, "Detecting in tiles", leave=False, disable=hidden):
        image = images.image(index)
        found = detect_image(cfg, detector, ImageOps.mirror(image) if mirrored else image)
        yield batches.identity(index) | {"width": image.width, "height": image.height}, found


def detection_table(
    cfg: CfgNode, detector: Detector, images: ImageSet, *, augmented: bool = False
) -> np.ndarray:
    """The detections of all ranks, in image order. Test-time augmentation enlarges each image, and
    mirrors it where training does."""
    mirrored = augmented and cfg.INPUT.RANDOM_FLIP == "horizontal"
    if augmented:
        keys = "MIN_SIZE_TEST", "MAX_SIZE_TEST"
        cfg = derive(cfg, {f"INPUT.{k}": round(AUGMENTED_SCALE * cfg.INPUT[k]) for k in keys})
    tables = [np.empty(0, DETECTION)]
    for record, found in detect_all(cfg, detector, images, mirrored=mirrored):
        tables.append(tabulate_instances(record["position"], found))
        if mirrored:
            xyxy = tables[-1]["xyxy"]
            xyxy[:, ::2] = record["width"] - xyxy[:, 2::-2]
    table = np.concatenate(comm.all_gather(np.concatenate(tables)))
    return table[table["image"].argsort(kind="stable")]
