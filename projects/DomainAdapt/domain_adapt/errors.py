"""The failures that a command reports as one message, with no traceback."""

import difflib
from collections.abc import Iterable


class ReportedError(Exception):
    exit_status = 1


class InputError(ReportedError):
    """Bad input. The message names the file or option, and the mend."""

    exit_status = 2


class DivergedError(ReportedError):
    """Losses or gradients stayed non-finite for many steps in a row."""


class StoppedError(ReportedError):
    """A signal stopped training, after a checkpoint was saved."""

    exit_status = 130


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, and how many more there are."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def suggestion(typed: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(typed, list(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def require_choice(option: str, value: str, choices: Iterable[str]) -> None:
    choices = sorted(choices)
    if value not in choices:
        raise InputError(f"{option}: {value!r} is not one of {', '.join(choices)}.")
