"""COCO's JSON."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.structures import BoxMode
from pycocotools import mask as rle

from ...files import as_json, read_bytes, read_json
from .base import RawBox, RawImage, Reading, expecting, read_one_of, with_suffix
from .finding import find_images
from .shapes import extent, turned_box
from .values import class_name_of, coordinates, is_set, score_of, stated_size

_ROWS_AT_ONCE = 10_000


def read_folder(folder: Path, files: list[Path]) -> Reading | None:
    return read_one_of(folder, list(filter(_lists_images, with_suffix(files, ".json"))), read_file)


def _lists_images(file: Path) -> bool:
    content = read_bytes(file).replace(b"\0", b"")  # PowerShell saves JSON as UTF-16
    return b'"images"' in content and b'"file_name"' in content


def read_file(file: Path, folder: Path) -> Reading:
    with expecting(file, "COCO", "It needs `images`, `annotations` and `categories`."):
        reading = _read(file, read_json(file))
    find_images(reading.images, file, folder)
    return reading


def id_key(value: Any) -> str:
    """Makes 7, 7.0 and "7" one id."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _read(file: Path, content: Any) -> Reading:
    reading = Reading("coco")
    annotations = content.get("annotations") or []
    reading.category_names = _categories(content.get("categories") or [], annotations)
    reading.class_names = list(dict.fromkeys(reading.category_names.values()))

    label_file, mode = str(file), content.get("bbox_mode")
    reading.may_be_corners = mode is None and not (annotations and "bbox_mode" in annotations[0])
    images: dict[str, RawImage] = {}
    for entry in content["images"]:
        name, key = str(entry["file_name"]), id_key(entry["id"])
        if key in images:
            reading.report(file, f"two images have the id {key}. Give each its own.", fatal=True)
        size = stated_size(entry.get("width"), entry.get("height"))
        image_id = entry["id"] if isinstance(entry["id"], int) else key
        images[key] = RawImage(None, name, label_file, image_id, size)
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
            crowd, area = is_set(entry.get("iscrowd")), float(entry.get("area") or 0)
            score = score_of(entry["score"]) if "score" in entry else math.nan
            image.boxes.append(RawBox(_box(entry, mode), class_name, crowd, False, area, score))
    return reading


def _box(entry: Any, mode: Any) -> tuple[float, ...]:
    bbox = entry.get("bbox")
    if not bbox and (outline := entry.get("segmentation")):
        if not isinstance(outline, dict):
            values = coordinates(np.hstack(outline).tolist())
            return extent(values[::2], values[1::2])
        is_packed = isinstance(outline["counts"], str)
        return corners(
            rle.toBbox(outline if is_packed else rle.frPyObjects(outline, *outline["size"]))
        )
    if (mode := entry.get("bbox_mode", mode)) is not None:  # Detectron2's addition to the format
        stated = BoxMode[mode.rpartition(".")[2]] if isinstance(mode, str) else BoxMode(mode)
        if stated in (BoxMode.XYXY_REL, BoxMode.XYWH_REL):
            raise ValueError(f"its bbox_mode is {stated.name}, not one in pixels")
        return tuple(BoxMode.convert(coordinates(bbox), stated, BoxMode.XYXY_ABS))
    if "attributes" in entry and isinstance(attributes := entry["attributes"], dict):  # CVAT's
        return turned_box(corners(bbox), float(attributes.get("rotation") or 0))
    return corners(bbox)


def corners(bbox: Any) -> tuple[float, ...]:
    """NaN for what is not four numbers, which is then reported like any unusable box."""
    try:
        x, y, width, height = map(float, bbox)
    except (TypeError, ValueError):
        if not isinstance(bbox, list) or len(bbox) != 4:
            return (math.nan,) * 4
        x, y, width, height = coordinates(bbox)
    return x, y, x + width, y + height


def _categories(categories: list[Any], annotations: list[Any]) -> dict[str, str]:
    """Names by id, in id order, without Roboflow's boxless parent of the real classes."""
    used = set(map(id_key, {entry["category_id"] for entry in annotations}))
    parents = {c.get("supercategory") for c in categories if c.get("supercategory") != c["name"]}
    names = {
        id_key(category["id"]): class_name_of(category["name"])
        for category in categories
        if id_key(category["id"]) in used or category["name"] not in parents
    }
    if len({id_key(category["id"]) for category in categories}) < len(categories):
        raise ValueError("two categories have one id")
    return dict(sorted(names.items(), key=lambda item: (len(item[0]), item[0])))


def as_coco(
    names: Sequence[str], sizes: np.ndarray, class_names: Sequence[str], table: np.ndarray
) -> dict[str, Any]:
    """A COCO file's content, from a table of boxes or of detections.

    Ids count from 1: pycocotools never matches an annotation with id 0.
    """
    return {
        "info": {},
        "images": [
            {"id": key, "file_name": name, "width": width, "height": height}
            for key, (name, (width, height)) in enumerate(
                zip(names, sizes.tolist(), strict=True), 1
            )
        ],
        "categories": [{"id": label, "name": name} for label, name in enumerate(class_names, 1)],
        "annotations": _annotations(table, 1),
    }


def _annotations(table: np.ndarray, first_id: int) -> list[dict[str, Any]]:
    near, far, fields = table["xyxy"][:, :2], table["xyxy"][:, 2:], table.dtype.names or ()
    columns = {
        "id": first_id + np.arange(len(table)),
        "image_id": table["image"] + 1,
        "category_id": table["label"] + 1,
        "bbox": np.hstack([near, far - near]).round(3),
        "area": (far - near).prod(axis=1).round(2),
        "iscrowd": table["ignore"].astype(int) if "ignore" in fields else np.zeros(len(table), int),
    }
    if "score" in fields:
        columns["score"] = table["score"].round(7)
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def coco_in_parts(empty: dict[str, Any], table: np.ndarray) -> Iterator[bytes]:
    """The JSON of what `as_coco` gave for no boxes, with those of `table`. As Python's objects, all
    of them at once would take many times the table's memory."""
    yield as_json(empty, indent=None).removesuffix(b"]}\n")
    for start in range(0, len(table), _ROWS_AT_ONCE):
        rows = as_json(_annotations(table[start : start + _ROWS_AT_ONCE], start + 1), indent=None)
        yield b", " * bool(start) + rows[1:-2]
    yield b"]}\n"
