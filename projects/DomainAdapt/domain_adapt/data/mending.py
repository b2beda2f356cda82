"""Faults that show only in a whole set's boxes, whatever its format."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from ..errors import listing
from .formats.base import RawImage
from .image_set import ANY_CLASS, Problem, fold

SURE_SCORE = 0.5  # from here on, a detector holds a box more likely right than wrong


def number_classes(
    origin: str, declared: Sequence[str], uses: Counter[str], problems: list[Problem]
) -> tuple[tuple[str, ...], dict[str | None, int]]:
    """The classes, and each name's label. A name that was typed box by box is one class in any
    letter case. Declared classes stay apart, as do single letters such as A and a."""
    spellings = {name: _clean(name) for name in declared}
    exact = set(spellings.values())
    usual = {fold(name): name for name in spellings.values()}
    for name, _ in uses.most_common():
        clean = _clean(name)
        is_own = clean in exact or len(clean) == 1
        spellings[name] = clean if is_own else usual.setdefault(fold(clean), clean)
    ordered = [*(spellings[name] for name in declared), *sorted(spellings.values())]
    classes = {name: label for label, name in enumerate(dict.fromkeys(ordered))}
    labels = {None: ANY_CLASS} | {name: classes[own] for name, own in spellings.items()}
    alike = defaultdict(list)
    for name in classes:
        if len(name) > 1:
            alike[fold(unicodedata.normalize("NFKC", name)).rstrip(".,;")].append(name)
    if twins := [" and ".join(map(repr, group)) for group in alike.values() if len(group) > 1]:
        message = f"has classes of nearly one name: {listing(twins)}. --class-map can merge them."
        problems.append(Problem(origin, message))
    return tuple(classes), labels


def _clean(name: str) -> str:
    return unicodedata.normalize("NFC", name.replace("\0", "").strip())


def ignore_doubtful(
    origin: str, boxes: np.ndarray, scores: np.ndarray, problems: list[Problem]
) -> None:
    """Makes ignore regions of the boxes that a detector doubted."""
    scored = ~np.isnan(scores) & ~boxes["ignore"]
    if not (scores[scored] > 0).any():  # converters fill the field with 0 or -1
        return
    certain = 100 if scores[scored].max() > 1.001 else 1
    if (scores[scored] == certain).all():
        return
    doubtful = scored & (scores < SURE_SCORE * certain)
    boxes["ignore"] |= doubtful
    message = (
        f"has scored boxes: {scored.sum() - doubtful.sum()} sure ones ({SURE_SCORE * certain:g} or "
        f"more) are labels, and {doubtful.sum()} doubtful ones are ignore regions."
    )
    problems.insert(0, Problem(origin, message))


def settle_corners(
    origin: str, boxes: np.ndarray, sizes: np.ndarray, problems: list[Problem]
) -> None:
    """Finds out whether x, y, width, height were in fact x1, y1, x2, y2.

    Far corners lie beyond the near ones and inside the image, as true sizes seldom all do. Then
    the stated areas decide, or else the boxes that would leave their image.
    """
    near, sides = boxes["xyxy"][:, :2], sizes[boxes["image"]]
    last = boxes["xyxy"][:, 2:] - near
    fit = ((last > near) & (last <= 1.02 * sides)).all(axis=1)
    if not len(boxes) or fit.mean() < 0.95:
        return
    as_corners, as_sizes = (
        np.isclose(boxes["area"], spans.prod(axis=1), rtol=1e-3) for spans in (last - near, last)
    )
    spilling = (near + last > 1.05 * sides).any(axis=1)
    mend = 'At the top of the file, "bbox_mode": 0 states corners, and 1 states sizes.'
    if (as_corners & ~as_sizes).mean() > 0.9 or spilling.sum() >= max(3, len(boxes) / 4):
        boxes["xyxy"][:, 2:] = last
        boxes["area"][as_sizes] = 0
        message = f"its boxes are two corners, not a corner and a size, and are read so. {mend}"
        problems.append(Problem(origin, message))
    elif len(boxes) > 1 and spilling.mean() >= 0.05:
        message = (
            f"its boxes may be two corners, not a corner and a size: as sizes, {spilling.sum()} "
            f"of {len(boxes)} leave their image. {mend}"
        )
        problems.append(Problem(origin, message, fatal=True))


def without_repeats(
    boxes: np.ndarray, images: Sequence[RawImage], problems: list[Problem]
) -> np.ndarray:
    """A detector finds an object once, so a second copy of its box would count as missed."""
    # Sorting one number a box finds the few that are worth comparing in full.
    x1, y1, x2, y2 = boxes["xyxy"].T
    keys = boxes["image"] * 1e5 + x1 + y1 * 2**0.5 + x2 * 3**0.5 + y2 * 5**0.5
    ordered = np.sort(keys)
    suspects = np.flatnonzero(np.isin(keys, ordered[1:][ordered[1:] == ordered[:-1]]))
    table = np.column_stack([boxes[key][suspects] for key in ("image", "xyxy", "label", "ignore")])
    repeats = np.delete(suspects, np.unique(table, axis=0, return_index=True)[1])
    if not len(repeats):
        return boxes
    affected = [images[index] for index in np.unique(boxes["image"][repeats])]
    names = listing(image.name for image in affected)
    message = f"left out {len(repeats)} boxes that repeat another, in {names}."
    problems.append(Problem(affected[0].label_file, message))
    return np.delete(boxes, repeats)
