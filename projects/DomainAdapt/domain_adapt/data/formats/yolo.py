"""YOLO's text files, a line a box in shares of the image."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ...errors import listing
from ...files import read_lines, read_start
from ..images import is_image
from .base import (
    NameIndex,
    Paths,
    RawBox,
    RawImage,
    Reading,
    list_files,
    list_names,
    photographs,
    require_one_split,
    twin_folders,
    with_suffix,
)
from .finding import ImageFinder
from .shapes import extent, from_centre
from .values import numbers, trailing_score
from .yolo_description import DESCRIPTION_SUFFIXES, Description, describe, describe_nearest

_IMAGE_FOLDERS = {"images", "jpegimages"}


def read_folder(folder: Path, files: list[Path]) -> Reading | None:
    description = describe_nearest(folder, levels_up=0)
    if description and (reading := _read_described(description)):
        return reading
    if not photographs(files):  # labels/train was given for images/train
        for twin in filter(Path.is_dir, twin_folders(folder, {"labels"}, ["images"])):
            folder, files = twin, list_files(twin)
    paths = photographs(files)
    images = [RawImage(str(path), path.relative_to(folder).as_posix()) for path in paths]
    label_files, orphans = _pair(images)
    every = [file for own in label_files for file in own]
    if not any(map(_holds_boxes, every)):  # captions are text files too
        return None
    description = description or describe_nearest(every[0].parent)
    if description is None:
        reading = Reading("yolo")
        reading.report(folder, "has YOLO labels but no class names. Add a data.yaml.", fatal=True)
        return reading
    require_one_split(folder, paths)
    return _read(images, label_files, orphans, description)


def read_file(file: Path) -> Reading | None:
    """Reads a description, or a list of images with a description near it."""
    if file.suffix.lower() not in DESCRIPTION_SUFFIXES:
        description = describe_nearest(file.parent)
        return _read_split([file], description) if description else None
    if description := describe(file):
        return _read_described(description) or _read_split([file.parent], description)
    return None


def _read_described(description: Description) -> Reading | None:
    parts, problems = description.only_split()
    if not parts:
        return None
    reading = _read_split(parts, description)
    reading.problems[:0] = problems
    return reading


def _read_split(parts: list[Path], description: Description) -> Reading:
    """A split is one or more folders, or lists of images."""
    images, finder, top = [], ImageFinder(), os.path.commonpath(parts)
    for part in parts:
        if part.is_dir():
            files = photographs(list_files(part))
            require_one_split(part, files)
            images += [RawImage(str(file), file.relative_to(top).as_posix()) for file in files]
        else:
            roots = [part.parent, description.file.parent]
            images += [RawImage(finder.find(n, roots), n, str(part)) for n in read_lines(part)]
    return _read(images, *_pair(images), description)


def _pair(images: list[RawImage]) -> tuple[list[list[Path]], list[Path]]:
    """Each image's label files, in labels/ and beside it, and the text files that have no image."""
    folders = {os.path.dirname(image.path) for image in images if image.path}
    by_image: dict[str, list[Path]] = defaultdict(list)
    orphans: list[Path] = []
    paths = Paths()
    for folder in sorted(folders):
        index = NameIndex(filter(is_image, list_names(folder)))  # with the images of other splits
        for place in [*twin_folders(Path(folder), _IMAGE_FOLDERS, ["labels"], paths), Path(folder)]:
            for name in list_names(place):
                if name.lower().endswith(".txt"):
                    owners = index.matches(name[:-4])
                    if not owners:
                        orphans.append(place / name)
                    for owner in owners:
                        by_image[os.path.join(folder, owner)].append(place / name)
                elif "." not in name and not os.path.exists(paths.join(folder, [name])):
                    orphans += with_suffix(list_files(place / name), ".txt")
    for path, files in by_image.items():
        if len(files) > 1:  # labels/ first, and there the exact name
            folder, name = os.path.split(path)
            files.sort(
                key=lambda file: (str(file.parent) == folder, not name.startswith(file.stem))
            )
    return [by_image.get(image.path or "", []) for image in images], orphans


def _holds_boxes(file: Path) -> bool:
    line = rb"(\xef\xbb\xbf)?\s*\d[-+\d.eE]*([\s,]+[-+\d.eE]+){4}"
    return bool(re.match(line, read_start(file, 512)))


def _read(
    images: list[RawImage],
    label_files: list[list[Path]],
    orphans: Iterable[Path],
    description: Description,
) -> Reading:
    """An image with no label file, or an empty one, is a background."""
    reading = Reading(
        "yolo", images, list(dict.fromkeys(description.names.values())), relative=True
    )
    reading.category_names = {str(key): name for key, name in description.names.items()}
    for image, files in zip(images, label_files, strict=True):
        for file in files:
            if file is files[0] or _holds_boxes(file):
                boxes = reading.parse_lines(file, lambda fields: _box(fields, description))
                image.label_file, image.boxes = str(file), boxes
                if not boxes or math.isnan(boxes[0].score):  # predictions give way to labels
                    break
    if lost := list(filter(_holds_boxes, orphans)):
        names = listing(os.path.relpath(file, lost[0].parent) for file in lost)
        reading.report(lost[0].parent, f"left out the label files that have no image: {names}.")
    return reading


def _box(fields: list[str], description: Description) -> RawBox:
    """A box, a box with keypoints, or an outline, which a turned box is too; then any score."""
    if len(fields) == 1 or fields[0].endswith(","):  # commas stand between the numbers
        fields = " ".join(fields).replace(",", " ").split()
    label, *values = numbers(fields)
    if not label.is_integer() or int(label) not in description.names:
        raise ValueError(f"{description.file.name} names no class {fields[0]}")
    if len(values) < 4:
        raise ValueError("a box needs a class and four numbers")
    if description.keypoint_values is not None:
        used, xyxy = 4 + description.keypoint_values, from_centre(*values[:4])
    elif len(values) < 6:
        used, xyxy = 4, from_centre(*values[:4])
    else:
        used = len(values) // 2 * 2
        xyxy = extent(values[:used:2], values[1:used:2])
    if 2 < max(xyxy) < math.inf:
        raise ValueError("YOLO needs shares of the image, not pixels")
    score = trailing_score(fields[1 + used :]) if len(values) > used else math.nan
    return RawBox(xyxy, description.names[int(label)], False, False, 0, score)
