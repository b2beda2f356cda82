"""What a format's reader yields, and the file search that all of them share."""

import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ...errors import InputError, listing
from ...files import read_bytes, read_lines
from ...outputs import own_output
from ..image_set import Problem, fold
from ..images import is_image

_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
_MASK_FOLDERS = {"gtFine", "gtCoarse", "SegmentationClass", "SegmentationObject"}
_SPLIT = re.compile(r"(train|val|valid|validation|trainval|test|training|testing)[-_]?\d*", re.I)


class RawBox(NamedTuple):
    xyxy: tuple[float, ...]
    name: str | None  # None for an ignore region of no class
    ignore: bool = False
    difficult: bool = False
    area: float = 0.0  # 0 takes the box's
    score: float = math.nan  # only a detector's boxes have one


@dataclass(slots=True)
class RawImage:
    path: str | None  # None if it was not found
    name: str
    label_file: str = ""
    id: int | str | None = None
    size: tuple[int, int] | None = None  # width and height, as the annotation states them
    boxes: list[RawBox] = field(default_factory=list)


@dataclass
class Reading:
    """Annotations as a format states them, not yet checked against the images."""

    format: str
    images: list[RawImage] = field(default_factory=list)
    class_names: list[str] = field(default_factory=list)  # names that only boxes have follow these
    problems: list[Problem] = field(default_factory=list)
    category_names: dict[str, str] = field(default_factory=dict)
    relative: bool = False  # whether coordinates are shares of the image's sides
    may_be_corners: bool = False  # whether what was taken for sizes could be far corners
    non_boxes: Counter[str] = field(default_factory=Counter)  # shapes left out, by kind

    @property
    def holds_labels(self) -> bool:
        """Whether it has boxes, and not a detector's alone. Some tools score labels 0 or 1."""
        scores = set()
        for image in self.images:
            for box in image.boxes:
                if math.isnan(box.score):
                    return True
                scores.add(box.score)
        return bool(scores) and scores <= {-1, 0, 1, 100}

    @property
    def is_refused(self) -> bool:
        return any(problem.fatal for problem in self.problems)

    def report(self, file: str | Path, message: str, *, fatal: bool = False) -> None:
        self.problems.append(Problem(str(file), message, fatal))

    def report_refusal(self, file: Path, error: InputError) -> None:
        """Notes a file that cannot be read, so that `check` goes on to list the others."""
        self.report(file, str(error).removeprefix(f"{file}: "), fatal=True)

    def report_unlabelled(self, images: Iterable[str | Path], lacking: str) -> None:
        """Where a format marks its backgrounds, any other image may be unfinished work."""
        if self.is_refused:  # the file that was refused may be theirs
            return
        labelled = {image.path for image in self.images}
        for image in images:
            if str(image) not in labelled:
                self.report(image, f"left out, as it has no {lacking}.")

    def parse_lines(self, file: Path, parse: Callable[[list[str]], RawBox]) -> list[RawBox]:
        """The boxes of a file that has one a line. A line that fails is reported."""
        boxes = []
        try:
            for line in read_lines(file):
                boxes.append(parse(line.split()))
        except InputError as error:
            self.report_refusal(file, error)
        except ValueError as error:
            self.report(file, f"cannot read the line {line[:80]!r}: {error}. Mend it.", fatal=True)
        return boxes


@contextmanager
def expecting(file: Path, form: str, mend: str = "Export it again.") -> Iterator[None]:
    """Turns the errors of walking a document of another shape into a message."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{file}: not a {form} file ({cause}). {mend}") from None


def _refuse_unreadable(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        mend = "Make this folder readable, or move it."
        raise InputError(f"{error.filename}: {error.strerror}. {mend}") from None


def list_names(folder: str | Path) -> list[str]:
    """What lies directly in `folder`, if there is one, without hidden files."""
    try:
        return sorted(name for name in os.listdir(folder) if name[0] != ".")
    except OSError as error:
        _refuse_unreadable(error)
        return []


def list_files(folder: Path) -> list[Path]:
    """Every file below `folder`, in a fixed order, less hidden files and our own output."""
    files: list[Path] = []
    seen: set[str] = set()
    ours: set[Path] = set()
    for parent, folders, names in os.walk(folder, onerror=_refuse_unreadable, followlinks=True):
        base = Path(parent)
        ours |= own_output(base, names, given=not seen)
        if (real := os.path.realpath(parent)) in seen or base in ours:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(f for f in folders if f[0] != "." and f not in _SYSTEM_FOLDERS)
        files += [base / name for name in sorted(names) if name[0] != "."]
    return [file for file in files if file not in ours] if ours else files


def with_suffix(files: Iterable[Path], *suffixes: str) -> list[Path]:
    return [file for file in files if file.suffix.lower() in suffixes]


def photographs(files: Iterable[Path]) -> list[Path]:
    """The images among `files`, less the label masks of the standard sets."""
    return [file for file in files if is_image(file) and _MASK_FOLDERS.isdisjoint(file.parts)]


def require_one(folder: Path, splits: Sequence[Path]) -> Path:
    if len(splits) > 1:
        choices = listing(os.path.relpath(split, folder) for split in splits)
        raise InputError(f"{folder} holds several splits: {choices}. Give the path of one.")
    return splits[0]


def read_one_of(
    folder: Path, candidates: Sequence[Path], read: Callable[[Path, Path], Reading]
) -> Reading | None:
    """Reads a format that keeps a set in one file. Predictions beside it are no second split."""
    if len(candidates) <= 1:
        return read(candidates[0], folder) if candidates else None
    scored = {file: read(file, folder) for file in candidates if _mentions_scores(file)}
    if labels := [file for file in candidates if file not in scored or scored[file].holds_labels]:
        file = require_one(folder, labels)
        return scored.get(file) or read(file, folder)
    # Not raised, as the folder may yet have labels in another format.
    reading = Reading(scored[candidates[0]].format)
    names = listing(file.relative_to(folder) for file in candidates)
    reading.report(folder, f"holds several files of predictions: {names}. Give one.", fatal=True)
    return reading


def _mentions_scores(file: Path) -> bool:
    content = read_bytes(file).replace(b"\0", b"").lower()
    return b"score" in content or b"conf" in content


def require_one_split(folder: Path, files: Iterable[Path]) -> None:
    """Refuses files that lie in folders such as train/ and test/ both."""
    splits: dict[str, Path] = {}
    for parent in dict.fromkeys(file.parent for file in files):
        parts = parent.relative_to(folder).parts
        if depth := next((i for i, part in enumerate(parts, 1) if _SPLIT.fullmatch(part)), 0):
            splits.setdefault(parts[depth - 1], folder.joinpath(*parts[:depth]))
    if splits:
        require_one(folder, list(splits.values()))


def twin_folders(
    folder: Path, old: Iterable[str], new: Iterable[str], paths: "Paths | None" = None
) -> list[Path]:
    """Where labels/train has its images/train: `folder` with its last `old` part renamed."""
    parts, paths = folder.parts, paths or Paths()
    depths = [depth for depth, part in enumerate(parts) if part.lower() in old]
    return [
        Path(paths.join(os.path.join("", *parts[:depth]), [name, *parts[depth + 1 :]]))
        for depth in depths[-1:]
        for name in new
    ]


class Paths:
    """Spells paths as they are on disk: Windows and macOS take any case. Lists a folder once."""

    def __init__(self) -> None:
        self._listings: dict[str, dict[str, str]] = {}

    def join(self, folder: str | Path, parts: Sequence[str]) -> str:
        path = str(folder)
        if os.path.exists(as_given := os.path.join(path, *parts)):
            return as_given
        for part in parts:
            if path not in self._listings:
                names = list_names(path) if os.access(path, os.R_OK) else []
                self._listings[path] = {fold(n): n for n in names} | {n: n for n in names}
            own = self._listings[path].get(part) or self._listings[path].get(fold(part))
            if not own and part not in ("", ".", ".."):
                return as_given
            path = os.path.join(path, own or part)
        return path


class NameIndex:
    """A folder's files of one kind, by name with or without the suffix, in any letter case and
    Unicode form."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names: dict[str, list[str]] = defaultdict(list)
        for name in names:
            key = fold(name)
            self._names[key].append(name)
            self._names[key.rpartition(".")[0]].append(name)

    def __bool__(self) -> bool:
        return bool(self._names)

    def matches(self, name: str) -> list[str]:
        """Those that are spelt exactly so, if there are any."""
        found = self._names.get(fold(name), [])
        if len(found) > 1:
            return [own for own in found if name in (own, own.rpartition(".")[0])] or found
        return found
