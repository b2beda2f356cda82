"""A YOLO set's class names and splits: Ultralytics' YAML, or Darknet's .data and .names files."""

import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from ...errors import InputError, listing
from ...files import read_bytes, read_lines, read_yaml
from ..image_set import Problem
from .base import Paths, expecting, list_names, require_one

DESCRIPTION_SUFFIXES = (".yaml", ".yml", ".data", ".names")
_NAME_LISTS = (".names", "classes.txt", "darknet.labels")
_SPLITS = ("train", "val", "valid", "validation", "test")


@dataclass
class Description:
    file: Path
    names: dict[int, str]
    root: str = ""  # Ultralytics' `path`
    splits: list[list[str]] = field(default_factory=list)  # each has folders, or lists of images
    keypoint_values: int | None = None  # how many numbers follow a pose's box

    def only_split(self) -> tuple[list[Path], list[Problem]]:
        """The parts of the one split that is on this machine, if any is."""
        present = {}
        for entries in self.splits:
            problems: list[Problem] = []
            found = {entry: self._locate(entry, problems) for entry in entries}
            if missing := [entry for entry, path in found.items() if not path]:
                message = f"cannot find {listing(missing)}. Mend the path, or take it off the list."
                problems.append(Problem(str(self.file), message, fatal=True))
            if parts := tuple(dict.fromkeys(filter(None, found.values()))):
                present[parts] = problems
        if len(present) > 1:
            folder = self.file.parent
            choices = (" + ".join(os.path.relpath(p, folder) for p in parts) for parts in present)
            message = f"holds several splits: {listing(choices)}. Give the path of one."
            raise InputError(f"{folder} {message}")
        return next(((list(parts), problems) for parts, problems in present.items()), ([], []))

    def _locate(self, entry: str, problems: list[Problem]) -> Path | None:
        """Where Ultralytics would look, unless this file was copied away with its set."""
        folder = self.file.parent
        path = os.path.expanduser(os.path.join(self.root, entry).replace("\\", "/"))
        bases = [folder]
        if self.root:  # a relative one starts from a working folder, or from its datasets/
            bases += [
                base / own for base in (folder.parent, Path.cwd()) for own in ("", "datasets")
            ]
        stated = next(filter(os.path.exists, (os.path.normpath(b / path) for b in bases)), None)
        near = _near(path, folder)
        if not stated or not near or os.path.samefile(stated, near):
            return near or (Path(stated) if stated else None)
        # Roboflow writes ../train/images for train/images.
        if not (self.root or os.path.isabs(path)):
            return near
        has_twin = any(
            (up / self.file.name).is_file() for up in Path(stated).parents[:3] if up != folder
        )
        is_copy = has_twin or near.is_file() or set(list_names(near)) & set(list_names(stated))
        read, other = (near, Path(stated)) if is_copy else (Path(stated), near)
        problems.append(Problem(str(self.file), f"could mean {other}, but {read} is read."))
        return read


def _near(path: str, folder: Path) -> Path | None:
    """These paths are often another machine's, so leading parts are dropped until one is found."""
    parts = [part for part in path.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    candidates = (Path(Paths().join(folder, parts[start:])) for start in range(len(parts)))
    return next((own for own in candidates if os.path.exists(own)), None)


def describe_nearest(folder: Path, levels_up: int = 2) -> Description | None:
    for place in [folder, *folder.parents[:levels_up]]:
        names = list_names(place) if os.access(place, os.R_OK) else []
        for ending in dict.fromkeys([*DESCRIPTION_SUFFIXES, *_NAME_LISTS]):
            candidates = [place / name for name in names if name.lower().endswith(ending)]
            if found := list(filter(None, map(describe, filter(Path.is_file, candidates)))):
                require_one(place, [description.file for description in found])
                return found[0]
    return None


def describe(file: Path) -> Description | None:
    content: dict[str, Any]
    if file.name.lower().endswith(_NAME_LISTS):
        lines = read_lines(file)
        return Description(file, dict(enumerate(lines))) if lines else None
    text = read_bytes(file).replace(b"\0", b"")
    if b"names" not in text and b"nc:" not in text:
        return None
    if file.suffix.lower() == ".data":
        pairs = (line.partition("=") for line in read_lines(file))
        content = {key.strip(): value.strip() for key, _, value in pairs}
    else:  # the plain loader keeps classes such as `no` and `007` as text
        content = {key.strip(): value for key, value in read_yaml(file, yaml.BaseLoader).items()}
    stated = [content[key] for key in _SPLITS if _is_given(content.get(key))]
    splits = [
        list(map(str, entry)) if isinstance(entry, list) else [str(entry)] for entry in stated
    ]
    if not (names := _class_names(file, content, has_splits=bool(splits))):
        return None
    root = str(content["path"]).strip() if _is_given(content.get("path")) else ""
    splits = [[entry.strip() for entry in entries] for entries in splits]
    with expecting(file, "YOLO", "Write kpt_shape as two whole numbers."):
        values = math.prod(map(int, content["kpt_shape"])) if "kpt_shape" in content else None
    return Description(file, names, root, splits, values)


def _is_given(value: Any) -> bool:
    return bool(value) and value not in ("null", "~", "None")


def _class_names(file: Path, content: dict[str, Any], *, has_splits: bool) -> dict[int, str]:
    names, count = content.get("names"), str(content.get("nc", "")).strip()
    if not _is_given(names) and has_splits and count.isdecimal():  # a model's YAML has `nc` too
        beside = [own for own in list_names(file.parent) if own.lower().endswith(_NAME_LISTS)]
        names = beside[0] if beside else [f"class_{label}" for label in range(int(count))]
    if isinstance(names, str):
        listed = _near(names, file.parent) or file.parent / names
        names = read_lines(listed) if os.path.isfile(listed) else None
    if isinstance(names, list):
        names = {str(label): name for label, name in enumerate(names)}
    if not isinstance(names, dict) or not all(label.strip().isdecimal() for label in names):
        return {}
    if count.isdecimal() and int(count) != len(names):
        raise InputError(f"{file}: nc is {count}, but it has {len(names)} names. Make them agree.")
    if not all(isinstance(name, str) and name.strip() for name in names.values()):
        raise InputError(f"{file}: each class needs one name.")
    return dict(sorted((int(label), name.strip()) for label, name in names.items()))
