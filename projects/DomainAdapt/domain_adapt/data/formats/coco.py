"""COCO's JSON."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...files import read_bytes, read_json
from .base import ImageFinder, RawBox, RawImage, Reading, require_one, with_suffix


def read_folder(folder: Path, files: list[Path]) -> Reading | None:
    candidates = [file for file in with_suffix(files, ".json") if _lists_images(file)]
    return read_file(require_one(folder, candidates)) if candidates else None


def _lists_images(file: Path) -> bool:
    content = read_bytes(file).replace(b"\0", b"")  # PowerShell saves JSON as UTF-16
    return b'"images"' in content and b'"file_name"' in content


def read_file(file: Path) -> Reading:
    content = read_json(file)
    try:
        return _read(file, content)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(
            f"{file}: not a COCO file ({cause}). It needs `images`, `annotations` and `categories`."
        ) from None


def id_key(value: Any) -> str:
    """Makes 7, 7.0 and "7" one id."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _read(file: Path, content: Any) -> Reading:
    reading = Reading("coco")
    annotations = content.get("annotations") or []
    reading.category_names = _categories(content.get("categories") or [], annotations)
    reading.class_names = list(dict.fromkeys(reading.category_names.values()))

    finder, roots, label_file = ImageFinder(), _image_roots(file), str(file)
    images: dict[str, RawImage] = {}
    for entry in content["images"]:
        name, key = str(entry["file_name"]), id_key(entry["id"])
        if key in images:
            reading.report(file, f"two images have the id {key}. Give each its own.", fatal=True)
        width, height = (round(float(entry.get(side) or 0)) for side in ("width", "height"))
        size = (width, height) if width and height else None
        image_id = entry["id"] if isinstance(entry["id"], int) else key
        images[key] = RawImage(finder.find(name, roots), name, label_file, image_id, size)
    reading.images = list(images.values())

    for entry in annotations:
        image = images.get(id_key(entry["image_id"]))
        class_name = reading.category_names.get(category := id_key(entry["category_id"]))
        if image is None:
            reading.report(
                file, f"left out a box of image {entry['image_id']}, which is not listed."
            )
        elif class_name is None:
            message = f"a box of {image.name} has category {category}. Add that to `categories`."
            reading.report(file, message, fatal=True)
        else:
            crowd = str(entry.get("iscrowd")).lower() in ("1", "1.0", "true")
            area = float(entry.get("area") or 0)
            image.boxes.append(RawBox(corners(entry.get("bbox")), class_name, crowd, area=area))
    return reading


def corners(bbox: Any) -> tuple[float, ...]:
    """NaN for what is not four numbers, which is then reported like any unusable box."""
    try:
        x, y, width, height = map(float, bbox)
    except (TypeError, ValueError):
        return (math.nan,) * 4
    return x, y, x + width, y + height


def _categories(categories: list[Any], annotations: list[Any]) -> dict[str, str]:
    """Names by id, in id order, without Roboflow's boxless parent of the real classes."""
    used = {id_key(entry["category_id"]) for entry in annotations}
    parents = {c.get("supercategory") for c in categories if c.get("supercategory") != c["name"]}
    names = {
        id_key(category["id"]): str(category["name"]).strip()
        for category in categories
        if id_key(category["id"]) in used or category["name"] not in parents
    }
    if len({id_key(category["id"]) for category in categories}) < len(categories):
        raise ValueError("two categories have one id")
    return dict(sorted(names.items(), key=lambda item: (len(item[0]), item[0])))


def _image_roots(file: Path) -> list[Path]:
    """For annotations/instances_val2017.json, these include images/ and val2017/."""
    split = file.stem.rpartition("_")[2]
    folders = [f"images/{split}", split, "", "images", "JPEGImages", "data"]
    bases = [file.parent]
    if file.parent.name.lower() in ("annotations", "annotation", "labels"):
        bases.append(file.parent.parent)
    return [base / folder for base in bases for folder in folders if (base / folder).is_dir()]


def as_coco(
    names: Sequence[str], sizes: np.ndarray, class_names: Sequence[str], table: np.ndarray
) -> dict[str, Any]:
    """A COCO file's content, from a table of boxes or of detections.

    Ids count from 1: pycocotools never matches an annotation with id 0.
    """
    near, far, fields = table["xyxy"][:, :2], table["xyxy"][:, 2:], table.dtype.names or ()
    columns = {
        "id": np.arange(1, len(table) + 1),
        "image_id": table["image"] + 1,
        "category_id": table["label"] + 1,
        "bbox": np.hstack([near, far - near]).round(3),
        "area": (far - near).prod(axis=1).round(2),
        "iscrowd": table["ignore"].astype(int) if "ignore" in fields else np.zeros(len(table), int),
    }
    if "score" in fields:
        columns["score"] = table["score"].round(7)
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return {
        "info": {},
        "images": [
            {"id": key, "file_name": name, "width": width, "height": height}
            for key, (name, (width, height)) in enumerate(
                zip(names, sizes.tolist(), strict=True), 1
            )
        ],
        "categories": [{"id": label, "name": name} for label, name in enumerate(class_names, 1)],
        "annotations": [dict(zip(columns, row, strict=True)) for row in rows],
    }
