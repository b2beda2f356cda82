"""The user's file that renames, merges, drops or ignores classes."""

import logging
from collections.abc import Sequence
from pathlib import Path

import yaml

from ..errors import InputError, suggestion
from ..files import read_yaml
from .image_set import ANY_CLASS, DROPPED, ImageSet, fold, match_classes

logger = logging.getLogger(__name__)
_ACTIONS = {"ignore": ANY_CLASS, "drop": DROPPED, "null": DROPPED, "~": DROPPED, "": DROPPED}


def apply_class_map(file: str, sets: Sequence[ImageSet]) -> list[ImageSet]:
    """Applies lines of `old: new`, `old: drop` and `old: ignore` to each set."""
    if not file:
        return list(sets)
    mapping = read_yaml(Path(file), yaml.BaseLoader)  # keeps classes such as `no` and `007` as text
    known = {name for images in sets for name in images.class_names}
    for old, new in mapping.items():
        if not isinstance(new, str):
            raise InputError(f"{file}: {old} needs one value: a new name, drop or ignore.")
    unused = [old for old in mapping if old != "*" and fold(old) not in map(fold, known)]
    if len(unused) == len(mapping):
        hint = suggestion(next(iter(mapping), ""), known)
        raise InputError(f"{file}: none of its classes is in the data.{hint}")
    for old in unused:
        logger.warning("%s: the data has no class %s.%s", file, old, suggestion(old, known))
    return [map_classes(mapping, images) for images in sets]


def map_classes(mapping: dict[str, str], images: ImageSet) -> ImageSet:
    """The key `*` stands for every class that has no key of its own."""
    values = [value.strip() for value in mapping.values()]
    renamed: list[str] = []
    labels = []
    for name, row in zip(
        images.class_names, match_classes(images.class_names, list(mapping)), strict=True
    ):
        value = mapping.get("*") if row == DROPPED else values[row]
        if value is not None and fold(value) in _ACTIONS:
            labels.append(_ACTIONS[fold(value)])
            continue
        if (value or name) not in renamed:
            renamed.append(value or name)
        labels.append(renamed.index(value or name))
    return images.relabelled(renamed, labels)
