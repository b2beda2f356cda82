"""Numbers, flags and names as label files spell them."""

import math
import re
from collections.abc import Sequence
from typing import Any

_THOUSANDS = re.compile(r"\s*[1-9],\d{3}\s*")
_TRUE = {"1", "1.0", "true", "yes"}


class AmbiguousNumberError(ValueError):
    """A comma that could mark decimals or thousands."""


def numbers(values: Sequence[Any]) -> list[float]:
    """The numbers of one shape, with decimal points or decimal commas."""
    try:
        return list(map(float, values))
    except ValueError:
        commas = [value for value in values if "," in str(value)]
        if commas and all(map(_THOUSANDS.fullmatch, commas)):
            message = f"{commas[0]} may have decimals or thousands; write it with no comma"
            raise AmbiguousNumberError(message) from None
        return [float(str(value).replace(",", ".")) for value in values]


def coordinates(values: Sequence[Any]) -> list[float]:
    """NaN where they are no numbers, which is then reported like any unusable box."""
    try:
        return numbers(values)
    except AmbiguousNumberError:
        raise
    except (TypeError, ValueError):
        return [math.nan] * len(values)


def stated_size(width: Any, height: Any) -> tuple[int, int] | None:
    """The image has its own size, so one that cannot be read only goes unchecked."""
    try:
        across, down = map(round, numbers([width, height]))
    except (TypeError, ValueError, OverflowError):
        return None
    return (across, down) if across > 0 and down > 0 else None


def score_of(value: Any) -> float:
    """NaN for none."""
    if value is None or not (text := str(value).strip()):
        return math.nan
    return numbers([text.rstrip("%")])[0] / (100 if text.endswith("%") else 1)


def trailing_score(fields: Sequence[str]) -> float:
    """The score that may follow a line's box. A whole number there is a track's or camera's id."""
    return score_of(fields[0]) if fields and not fields[0].isdecimal() else math.nan


def is_set(flag: Any) -> bool:
    return bool(flag) and str(flag).strip().lower() in _TRUE


def class_name_of(value: Any) -> str:
    if value is None or not (name := str(value).strip()):
        raise ValueError("a class has no name")
    return name
