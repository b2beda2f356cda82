"""YOLO's text files, described by a data.yaml, or by Darknet's .data and .names files."""

import math
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from ...errors import InputError
from ...files import read_bytes, read_lines, read_yaml
from .base import (
    ImageFinder,
    RawBox,
    RawImage,
    Reading,
    list_files,
    photographs,
    require_one,
    require_one_split,
    twin_folders,
    with_suffix,
)

DESCRIPTION_SUFFIXES = (".yaml", ".yml", ".data", ".names")
_IMAGE_FOLDERS = {"images", "jpegimages"}


@dataclass
class _Description:
    file: Path
    names: dict[int, str]
    splits: list[Path] = field(default_factory=list)  # those that exist on this machine
    has_keypoints: bool = False


def read_folder(folder: Path, files: list[Path]) -> Reading | None:
    description = _describe_nearest(folder, levels_up=0)
    if description and description.splits:
        return _read_split(require_one(folder, description.splits), description)
    if not photographs(files):  # labels/train was given for images/train
        for twin in filter(Path.is_dir, twin_folders(folder, {"labels"}, ["images"])):
            folder, files = twin, list_files(twin)
    images = photographs(files)
    label_files = list(filter(None, _label_files(images)))
    if not any(map(_holds_boxes, label_files)):  # captions are text files too
        return None
    description = description or _describe_nearest(label_files[0].parent)
    if description is None:
        raise InputError(f"{folder} has YOLO labels but no class names. Add a data.yaml.")
    require_one_split(folder, images)
    return _read([RawImage(str(i), i.relative_to(folder).as_posix()) for i in images], description)


def read_file(file: Path) -> Reading | None:
    """Reads a description, or a list of images with a description near it."""
    if file.suffix.lower() not in DESCRIPTION_SUFFIXES:
        description = _describe_nearest(file.parent)
        return _read_split(file, description) if description else None
    if description := _describe(file):
        return _read_split(
            require_one(file.parent, description.splits or [file.parent]), description
        )
    return None


def _describe_nearest(folder: Path, levels_up: int = 2) -> _Description | None:
    for place in [folder, *folder.parents[:levels_up]]:
        files = [place / name for name in sorted(os.listdir(place)) if name[0] != "."]
        for ending in (*DESCRIPTION_SUFFIXES, "classes.txt"):
            candidates = [file for file in files if file.name.lower().endswith(ending)]
            if found := list(filter(None, map(_describe, filter(Path.is_file, candidates)))):
                require_one(place, [description.file for description in found])
                return found[0]
    return None


def _describe(file: Path) -> _Description | None:
    content: dict[str, Any]
    if file.suffix.lower() in (".names", ".txt"):
        return _Description(file, dict(enumerate(read_lines(file))))
    if b"names" not in read_bytes(file):
        return None
    if file.suffix.lower() == ".data":
        pairs = (line.partition("=") for line in read_lines(file))
        content = {key.strip(): value.strip() for key, _, value in pairs}
        listed = _locate(content.get("names", ""), file.parent)
        content["names"] = read_lines(listed) if listed else None
    else:
        content = read_yaml(file, yaml.BaseLoader)
    names = content.get("names")
    if isinstance(names, list):
        names = {str(label): name for label, name in enumerate(names)}
    if not isinstance(names, dict) or not all(map(str.isdecimal, names)):
        return None
    stated = [content.get(key) or [] for key in ("train", "val", "valid", "test")]
    paths = [path for entry in stated for path in ([entry] if isinstance(entry, str) else entry)]
    found = (_locate(os.path.join(content.get("path", ""), path), file.parent) for path in paths)
    by_label = dict(sorted((int(label), str(name).strip()) for label, name in names.items()))
    return _Description(
        file, by_label, list(dict.fromkeys(filter(None, found))), "kpt_shape" in content
    )


def _locate(stated: str, folder: Path) -> Path | None:
    """These paths are often another machine's, so leading parts are dropped until one is found."""
    if os.path.isabs(stated) and os.path.exists(stated):
        return Path(stated)
    parts = stated.replace("\\", "/").split("/")
    inside = [part for part in parts if part not in ("", ".", "..")]
    candidates = [folder.joinpath(*inside[start:]) for start in range(len(inside))]
    candidates += [Path(os.path.normpath(folder / "/".join(parts)))] * bool(inside)
    return next(filter(Path.exists, candidates), None)


def _read_split(split: Path, description: _Description) -> Reading:
    if split.is_dir():
        files = photographs(list_files(split))
        require_one_split(split, files)
        images = [RawImage(str(file), file.relative_to(split).as_posix()) for file in files]
    else:
        finder, roots = ImageFinder(), [split.parent, description.file.parent]
        images = [
            RawImage(finder.find(name, roots), name, str(split)) for name in read_lines(split)
        ]
    return _read(images, description)


def _label_files(images: list[Path]) -> list[Path | None]:
    by_stem: dict[Path, dict[str, Path]] = {}
    for parent in {image.parent for image in images}:
        places = filter(Path.is_dir, [parent, *twin_folders(parent, _IMAGE_FOLDERS, ["labels"])])
        files = with_suffix((file for place in places for file in place.iterdir()), ".txt")
        by_stem[parent] = {file.stem: file for file in files}
    return [by_stem[image.parent].get(image.stem) for image in images]


def _holds_boxes(file: Path) -> bool:
    return bool(re.match(rb"(\xef\xbb\xbf)?\s*\d[\d.]*(\s+[-\d.,e]+){4}", read_bytes(file)))


def _read(images: list[RawImage], description: _Description) -> Reading:
    """An image with no label file, or an empty one, is a background."""
    reading = Reading(
        "yolo", images, list(dict.fromkeys(description.names.values())), relative=True
    )
    reading.category_names = {str(key): name for key, name in description.names.items()}
    found = [image for image in images if image.path]
    for image, file in zip(found, _label_files([Path(str(i.path)) for i in found]), strict=True):
        if file is not None:
            image.label_file = str(file)
            image.boxes = reading.parse_lines(file, lambda fields: _box(fields, description))
    return reading


def _box(fields: list[str], description: _Description) -> RawBox:
    label, *numbers = map(float, fields)
    if not label.is_integer() or int(label) not in description.names:
        raise ValueError(f"{description.file.name} names no class {fields[0]}")
    if len(numbers) >= 6 and not description.has_keypoints:  # an outline
        xs, ys = numbers[::2], numbers[1::2]
        xyxy = min(xs), min(ys), max(xs), max(ys)
    else:
        x, y, width, height = numbers[:4]
        xyxy = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    if 2 < max(xyxy) < math.inf:
        raise ValueError("YOLO needs shares of the image, not pixels")
    return RawBox(xyxy, description.names[int(label)])
