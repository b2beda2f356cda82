"""The upright box around each shape that labelling tools draw."""

import math
from collections.abc import Hashable, Iterable, Sequence

from .base import RawBox

Corners = tuple[float, ...]


def extent(xs: Sequence[float], ys: Sequence[float]) -> Corners:
    if not xs or not ys or math.isnan(sum(xs) + sum(ys)):  # min and max would pass over a NaN
        return (math.nan,) * 4
    return min(xs), min(ys), max(xs), max(ys)


def from_centre(x: float, y: float, width: float, height: float) -> Corners:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def turned_box(box: Corners, degrees: float, pivot: Sequence[float] = ()) -> Corners:
    """Around a box that is turned clockwise about `pivot`, or else about its centre."""
    if not degrees:
        return box
    x1, y1, x2, y2 = box
    x, y = pivot or ((x1 + x2) / 2, (y1 + y2) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    arms = [(across - x, down - y) for across in (x1, x2) for down in (y1, y2)]
    return extent(
        [x + a * cos - b * sin for a, b in arms], [y + a * sin + b * cos for a, b in arms]
    )


def ellipse(x: float, y: float, across: float, down: float, degrees: float = 0) -> Corners:
    """From its centre and its two radii."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    width, height = math.hypot(across * cos, down * sin), math.hypot(across * sin, down * cos)
    return from_centre(x, y, 2 * width, 2 * height)


def join_parts(shapes: Iterable[tuple[Hashable, RawBox]]) -> list[RawBox]:
    """Outlines of one class that share a group, other than None, are parts of one object."""
    objects: dict[Hashable, RawBox] = {}
    for index, (group, box) in enumerate(shapes):
        key = index if group is None else (group, box.name)
        if key in objects:
            both = (*objects[key].xyxy, *box.xyxy)
            box = box._replace(xyxy=extent(both[::2], both[1::2]))
        objects[key] = box
    return list(objects.values())
