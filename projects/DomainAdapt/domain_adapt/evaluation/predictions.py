"""Detections in files: COCO's full form with scores, or its plain results list."""

import logging
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from ..data.formats.coco import corners, id_key
from ..data.image_set import ImageSet, fold
from ..errors import InputError, listing
from ..files import read_json
from ..inference.detections import DETECTION
from .evaluators import labels_in, relabel
from .operating_point import DEFAULT_THRESHOLD
from .overlaps import find_overlaps

logger = logging.getLogger(__name__)
_STRAY_SHARE = 0.2  # of boxes that a detector may centre outside their images


class _ImageNames:
    """Finds a set's images by the end of their paths, with or without the suffix."""

    def __init__(self, images: ImageSet) -> None:
        self._positions = defaultdict(list)
        for index in range(len(images)):
            endings = {*_endings(images.path(index)), *_endings(images.name(index))}
            stems = {os.path.splitext(ending)[0] for ending in _endings(images.path(index))}
            numbers = {str(int(stem)) for stem in stems if stem.isdecimal()}  # 007.jpg has id 7
            for key in endings | stems | numbers:
                self._positions[key].append(index)

    def matches(self, name: str) -> list[int]:
        return next((self._positions[end] for end in _endings(name) if end in self._positions), [])

    def find(self, name: str) -> int:
        """The position of the image whose path ends most like `name`, or -1."""
        if len(found := self.matches(name)) > 1:
            raise ValueError(f"{name} could be any of {len(found)} images")
        return found[0] if found else -1


def _endings(path: str) -> list[str]:
    parts = fold(path).replace("\\", "/").split("/")[-4:]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def read_predictions(file: Path, images: ImageSet) -> np.ndarray:
    """The file's detections, in terms of the set's images and classes."""
    return read_with_thresholds(file, images)[0]


def _thresholds(content: Any, images: ImageSet) -> np.ndarray:
    categories = [] if isinstance(content, list) else content["categories"]
    stated = {fold(str(own["name"])): own.get("threshold", DEFAULT_THRESHOLD) for own in categories}
    return np.array(
        [float(stated.get(fold(name), DEFAULT_THRESHOLD)) for name in images.class_names]
    )


def read_with_thresholds(file: Path, images: ImageSet) -> tuple[np.ndarray, np.ndarray]:
    """The detections, and each class's threshold as `predict` states it."""
    content = read_json(file)
    try:
        read = _read_results if isinstance(content, list) else _read_full_form
        table, thresholds = read(content, images), _thresholds(content, images)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"unknown id or missing key {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{file}: not predictions for {images.origin} ({cause}). Give a COCO file with "
            "`images`, `categories` and scored `annotations`, or a results list with the set's ids "
            "or file stems."
        ) from None
    _require_pixels(file, table, images)
    return table, thresholds


def _tabulate(
    entries: list[Any], positions: list[int], categories: dict[str, str], images: ImageSet
) -> np.ndarray:
    """`positions` has each entry's image, or -1 for one that the set lacks."""
    labels = {key: label for label, key in enumerate(categories)}
    rows = (
        (image, corners(entry["bbox"]), labels[id_key(entry["category_id"])], float(entry["score"]))
        for image, entry in zip(positions, entries, strict=True)
    )
    table = np.fromiter(rows, DETECTION)
    if not (np.isfinite(table["xyxy"]).all() and np.isfinite(table["score"]).all()):
        raise ValueError("a bbox or a score is not a number")
    return relabel(table[table["image"] >= 0], labels_in(images, list(categories.values())))


def _read_full_form(content: Any, images: ImageSet) -> np.ndarray:
    categories = {id_key(entry["id"]): str(entry["name"]) for entry in content["categories"]}
    known = {fold(name) for name in categories.values()}
    if lacking := [
        name for name, n in images.class_counts().items() if n and fold(name) not in known
    ]:
        message = "%s has classes that the predictions lack, which score 0: %s. See --class-map."
        logger.warning(message, images.origin, listing(lacking))
    by_id, entries = _match_listed_images(content["images"], images), content["annotations"]
    return _tabulate(entries, [by_id[id_key(e["image_id"])] for e in entries], categories, images)


def _match_listed_images(entries: list[Any], images: ImageSet) -> dict[str, int]:
    """By id, each entry's position in the set, or -1."""
    names, positions, foreign = _ImageNames(images), {}, []
    for entry in entries:
        name = str(entry["file_name"])
        positions[id_key(entry["id"])] = position = names.find(name)
        if position < 0:
            foreign.append(name)
            continue
        stated = [round(float(entry.get(side) or 0)) for side in ("width", "height")]
        if all(stated) and stated != (size := images.sizes[position].tolist()):
            raise ValueError(
                f"they were made for another image size: it gives {name} as "
                f"{stated[0]}x{stated[1]}, but that is {size[0]}x{size[1]}"
            )
    matched = [position for position in positions.values() if position >= 0]
    if len(positions) < len(entries):
        raise ValueError("two of its images have one id")
    if len(set(matched)) < len(matched):
        raise ValueError("it lists an image twice")
    if missing := sorted(set(range(len(images))).difference(matched)):
        first = images.name(missing[0])
        if foreign:  # another split, or renamed files, and not just images with no detection
            raise ValueError(f"it lists {foreign[0]}, which the set lacks, and not {first}")
        message = "The predictions leave out %d of %d images, such as %s. Those count as empty."
        logger.warning(message, len(missing), len(images), first)
    return positions


def _read_results(entries: list[Any], images: ImageSet) -> np.ndarray:
    """An `image_id` is one of a COCO set's own, or else a file's stem, as Ultralytics writes it."""
    if not entries:
        return np.empty(0, DETECTION)
    if not images.category_names:
        raise ValueError(f"its category ids mean nothing in a {images.format} set")
    categories, names, tables = _categories_of_results(entries, images), _ImageNames(images), []
    ids = [id_key(entry["image_id"]) for entry in entries]
    files = [str(entry.get("file_name") or key) for entry, key in zip(entries, ids, strict=True)]
    own = {id_key(key): index for index, key in enumerate(images.ids.tolist())}
    if images.format == "coco" and own.keys() >= set(ids):
        tables.append(_tabulate(entries, [own[key] for key in ids], categories, images))
    if not tables or all(len(names.matches(name)) == 1 for name in set(files)):
        found = {name: names.find(name) for name in dict.fromkeys(files)}
        if unknown := [name for name, position in found.items() if position < 0]:
            raise ValueError(f"no image has the id or name {unknown[0]}")
        tables.append(_tabulate(entries, [found[name] for name in files], categories, images))
    # Files that are named by numbers can fit both ways. On the wrong images, boxes find no objects.
    return max(tables, key=lambda table: len(find_overlaps(table, images.boxes, 0.5).detection))


def _categories_of_results(entries: list[Any], images: ImageSet) -> dict[str, str]:
    """Names by id. Ultralytics numbers classes from 1, and its older versions from 0."""
    used, own = {id_key(entry["category_id"]) for entry in entries}, images.category_names
    if images.format == "coco" and used <= own.keys():
        return own
    numberings = (
        {str(key): name for key, name in enumerate(own.values(), first)} for first in (0, 1)
    )
    fitting = [names for names in numberings if used <= names.keys()]
    if len(fitting) != 1:
        fault = "could count from 0 or from 1" if fitting else "are not those of the set's classes"
        raise ValueError(f"its category ids, {listing(sorted(used))}, {fault}")
    return fitting[0]


def _require_pixels(file: Path, table: np.ndarray, images: ImageSet) -> None:
    """Where a file states no sizes, only its boxes can show that they are on another scale."""
    centres = table["xyxy"].reshape(-1, 2, 2).mean(axis=1)
    outside = int((centres > images.sizes[table["image"]]).any(axis=1).sum())
    if outside > max(1, _STRAY_SHARE * len(table)):
        fault = f"{outside} of its {len(table)} boxes lie outside their images"
    elif len(table) and 0 < table["xyxy"].max() <= 2:
        fault = "its boxes are shares of the image's sides"
    else:
        return
    raise InputError(
        f"{file}: made for another image size, since {fault}. Give each bbox as x, y, width and "
        f"height, in pixels of the images in {images.origin}."
    )
