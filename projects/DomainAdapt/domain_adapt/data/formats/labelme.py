"""LabelMe's JSON, a file an image, which AnyLabeling and X-AnyLabeling write too."""

import math
import re
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...files import read_json, read_start
from ..image_set import fold
from .base import RawBox, RawImage, Reading, expecting, photographs, require_one_split, with_suffix
from .finding import ImageFinder, roots_beside
from .shapes import ellipse, extent, join_parts
from .values import class_name_of, coordinates, is_set, score_of, stated_size

_LABEL_FOLDERS = {"annotations", "annotation", "labels", "json", "jsons"}
_WITHOUT_AREA = {"point", "points", "line", "linestrip"}
_OUTLINES = {"polygon", "mask"}
_BOXES = {"rectangle", "rotation", "oriented_rectangle", "quadrilateral", "cuboid"}


def holds_shapes(file: Path) -> bool:
    return bool(re.search(rb'"(shapes|imagePath|imageData)"\s*:', read_start(file, 4096)))


def read_folder(folder: Path, files: list[Path]) -> Reading | None:
    candidates, images = with_suffix(files, ".json"), photographs(files)
    known = set(filter(holds_shapes, candidates))
    if not known:
        return None
    stems = {fold(image.stem) for image in images}  # an image's file may be empty or cut short
    places = {file.parent for file in known}
    label_files = [
        file
        for file in candidates
        if file in known or (file.parent in places and fold(file.stem) in stems)
    ]
    require_one_split(folder, label_files)
    reading = read_files(label_files, folder)
    reading.report_unlabelled(images, "JSON file")
    return reading


def read_files(label_files: list[Path], folder: Path) -> Reading:
    reading, finder = Reading("labelme"), ImageFinder()
    roots = roots_beside(label_files, _LABEL_FOLDERS)
    for file in label_files:
        try:
            with expecting(file, "LabelMe", "Save it again."):
                content = read_json(file)
                boxes = _boxes(content["shapes"], reading)
        except InputError as error:
            reading.report_refusal(file, error)
            continue
        stated = str(content.get("imagePath") or "")
        path = finder.find_paired(file, stated, roots[file.parent])
        stem = file.relative_to(folder).with_suffix("").as_posix()
        size = stated_size(content.get("imageWidth"), content.get("imageHeight"))
        name = Path(path).name if path else stated or file.stem
        reading.images.append(RawImage(path, name, str(file), stem, size, boxes))
    return reading


def _boxes(shapes: list[Any], reading: Reading) -> list[RawBox]:
    parts = []
    for shape in shapes:
        kind = fold(shape.get("shape_type") or "polygon")  # the first versions had no other
        if kind in _WITHOUT_AREA:
            reading.non_boxes[kind] += 1
            continue
        values = coordinates([value for x, y in shape["points"] for value in (x, y)])
        if kind == "circle":  # its centre, and a point on it
            radius = math.dist(values[:2], values[2:])
            xyxy = ellipse(values[0], values[1], radius, radius)
        elif kind in _OUTLINES or kind in _BOXES:
            xyxy = extent(values[::2], values[1::2])
        else:
            raise ValueError(f"the shape_type {kind!r} is unknown")
        name, score = class_name_of(shape["label"]), score_of(shape.get("score"))
        box = RawBox(xyxy, name, difficult=is_set(shape.get("difficult")), score=score)
        if name == "__ignore__":  # LabelMe's name for an ignore region
            box = RawBox(xyxy, None, ignore=True)
        parts.append((shape.get("group_id") if kind in _OUTLINES else None, box))
    return join_parts(parts)
