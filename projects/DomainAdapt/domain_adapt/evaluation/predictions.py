"""Detections in files: COCO's full form with scores, or its plain results list."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from ..data.formats.coco import corners, id_key
from ..data.image_set import ImageSet, fold
from ..errors import InputError
from ..files import read_json
from .detections import DETECTION
from .evaluators import labels_in, relabel


def read_predictions(file: Path, images: ImageSet) -> np.ndarray:
    """The file's detections, in terms of the set's images and classes."""
    content = read_json(file)
    try:
        if isinstance(content, list):
            entries, categories = content, images.category_names
            positions = {id_key(key): index for index, key in enumerate(images.ids.tolist())}
            if not categories:
                raise ValueError(f"its ids mean nothing in a {images.format} set")
        else:
            entries = content["annotations"]
            categories = {
                id_key(entry["id"]): str(entry["name"]) for entry in content["categories"]
            }
            positions = _match_file_names(content["images"], images)
        labels = {key: label for label, key in enumerate(categories)}
        rows = (
            (
                positions[id_key(entry["image_id"])],
                corners(entry["bbox"]),
                labels[id_key(entry["category_id"])],
                float(entry["score"]),
            )
            for entry in entries
        )
        table = np.fromiter(rows, DETECTION)
        if not (np.isfinite(table["xyxy"]).all() and np.isfinite(table["score"]).all()):
            raise ValueError("a bbox or a score is not a number")
    except (KeyError, TypeError, ValueError) as error:
        cause = f"unknown id or missing key {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{file}: not predictions for {images.origin} ({cause}). Give a COCO file with "
            "`images`, `categories` and scored `annotations`, or a results list with the set's ids."
        ) from None
    return relabel(table[table["image"] >= 0], labels_in(images, list(categories.values())))


def _match_file_names(entries: list[Any], images: ImageSet) -> dict[str, int]:
    """By id, the position of the image whose path ends most like the entry's name, or -1."""
    by_ending = defaultdict(list)
    for index in range(len(images)):
        for ending in {*_endings(images.path(index)), *_endings(images.name(index))}:
            by_ending[ending].append(index)
    positions = {}
    for entry in entries:
        name = str(entry["file_name"])
        found = next((by_ending[ending] for ending in _endings(name) if ending in by_ending), [-1])
        if len(found) > 1:
            raise ValueError(f"{name} could be any of {len(found)} images")
        positions[id_key(entry["id"])] = found[0]
    matched = [position for position in positions.values() if position >= 0]
    if missing := set(range(len(images))).difference(matched):
        raise ValueError(f"it does not list {images.name(min(missing))}")
    if len(matched) > len(images):
        raise ValueError("it lists an image twice")
    return positions


def _endings(path: str) -> list[str]:
    parts = fold(path).replace("\\", "/").split("/")[-4:]
    return ["/".join(parts[start:]) for start in range(len(parts))]
