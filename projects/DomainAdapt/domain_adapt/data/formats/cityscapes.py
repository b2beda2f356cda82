"""Cityscapes and Foggy Cityscapes, whose boxes are the extents of instance masks."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from scipy import ndimage

from ..images import ImageError, open_image
from .base import RawBox, RawImage, Reading, list_files, photographs, require_one, twin_folders

CLASSES = {
    24: "person",
    25: "rider",
    26: "car",
    27: "truck",
    28: "bus",
    31: "train",
    32: "motorcycle",
    33: "bicycle",
}
_IMAGE_FOLDERS = {"leftimg8bit", "leftimg8bit_foggy"}


def read_folder(folder: Path, files: list[Path]) -> Reading | None:
    for twin in twin_folders(folder, {"gtfine"}, ["leftImg8bit"]):
        folder, files = twin, list_files(twin)
    masks = {
        image: twin / f"{image.name.partition('_leftImg8bit')[0]}_gtFine_instanceIds.png"
        for image in photographs(file for file in files if "_leftImg8bit" in file.name)
        for twin in twin_folders(image.parent, _IMAGE_FOLDERS, ["gtFine"])
    }
    if not any(mask.exists() for mask in masks.values()):
        return None
    require_one(folder, sorted({image.parents[1] for image in masks}))  # clear and foggy, too

    reading, distinct = (
        Reading("cityscapes", class_names=list(CLASSES.values())),
        set(masks.values()),
    )
    with ThreadPoolExecutor() as pool:
        jobs = {mask: pool.submit(_read_mask, mask) for mask in distinct}
    for image, mask in masks.items():
        try:
            size, boxes = jobs[mask].result()
            reading.images.append(RawImage(str(image), image.name, str(mask), None, size, boxes))
        except ImageError as error:
            reading.report(mask, error.reason, fatal=True)
    return reading


def _read_mask(file: Path) -> tuple[tuple[int, int], list[RawBox]]:
    """An id of 1000 or more is an instance of label id // 1000; a smaller one is a crowd."""
    with open_image(file) as mask:
        size, extents = mask.size, ndimage.find_objects(np.asarray(mask))
    boxes = []
    for instance, extent in enumerate(extents, 1):
        if extent and (name := CLASSES.get(instance // 1000 or instance)):
            rows, columns = extent
            boxes.append(
                RawBox((columns.start, rows.start, columns.stop, rows.stop), name, instance < 1000)
            )
    return size, boxes
