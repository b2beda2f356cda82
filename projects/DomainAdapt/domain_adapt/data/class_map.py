"""The user's file that renames, merges, drops or ignores classes."""

import logging
from collections.abc import Sequence
from pathlib import Path

import yaml

from ..errors import InputError, listing, suggestion
from ..files import read_yaml
from .image_set import ANY_CLASS, DROPPED, ImageSet, fold, match_classes

logger = logging.getLogger(__name__)
_ACTIONS = {"ignore": ANY_CLASS, "drop": DROPPED, "null": DROPPED, "~": DROPPED, "": DROPPED}


def apply_class_map(file: str, sets: Sequence[ImageSet]) -> list[ImageSet]:
    """Applies lines of `old: new`, `old: drop` and `old: ignore` to each set."""
    if not file:
        return list(sets)
    mapping = read_yaml(Path(file), yaml.BaseLoader)  # keeps classes such as `no` and `007` as text
    known = list(dict.fromkeys(name for images in sets for name in images.class_names))
    for old, new in mapping.items():
        if not isinstance(new, str):
            raise InputError(f"{file}: {old} needs one value: a new name, drop or ignore.")
    named = [old for old in mapping if old.strip() != "*"]
    unused = [old for old in named if match_classes([old], known)[0] == DROPPED]
    if not mapping or (named and unused == named):
        hint = suggestion(next(iter(named), ""), known)
        raise InputError(f"{file}: none of its classes is in the data: {listing(known)}.{hint}")
    for old in unused:
        logger.warning("%s: the data has no class %s.%s", file, old, suggestion(old, known))
    return [map_classes(mapping, images) for images in sets]


def map_classes(mapping: dict[str, str], images: ImageSet) -> ImageSet:
    """The key `*` stands for every class that has no key of its own."""
    keys, values = ([text.strip() for text in part] for part in (mapping, mapping.values()))
    rows = match_classes(images.class_names, keys)
    if "*" in keys:
        rows[rows == DROPPED] = keys.index("*")
    # A new name joins the class that it matches: `van: Car` makes no second class beside car.
    spellings = [
        name
        for name, row in zip(images.class_names, rows, strict=True)
        if row == DROPPED or values[row] == name
    ]
    renamed: list[str] = []
    labels = []
    for name, row in zip(images.class_names, rows, strict=True):
        if row != DROPPED:
            if fold(values[row]) in _ACTIONS:
                labels.append(_ACTIONS[fold(values[row])])
                continue
            if (match := match_classes([values[row]], spellings)[0]) == DROPPED:
                spellings.append(values[row])
            name = values[row] if match == DROPPED else spellings[match]
        if name not in renamed:
            renamed.append(name)
        labels.append(renamed.index(name))
    return images.relabelled(renamed, labels)
