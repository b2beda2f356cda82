"""What a format's reader yields, and the file search that all of them share."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ...errors import InputError, listing
from ...files import read_lines
from ...outputs import own_output
from ..image_set import Problem, fold
from ..images import is_image

_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}
_MASK_FOLDERS = {"gtFine", "gtCoarse", "SegmentationClass", "SegmentationObject"}
_SPLIT = re.compile(r"(train|val|valid|validation|trainval|test|training|testing)[-_]?\d*", re.I)


class RawBox(NamedTuple):
    xyxy: tuple[float, ...]
    name: str | None  # None for an ignore region of no class
    ignore: bool = False
    difficult: bool = False
    area: float = 0.0  # 0 takes the box's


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

    def report(self, file: str | Path, message: str, *, fatal: bool = False) -> None:
        self.problems.append(Problem(str(file), message, fatal))

    def parse_lines(self, file: Path, parse: Callable[[list[str]], RawBox]) -> list[RawBox]:
        """The boxes of a file that has one a line. A line that fails is reported."""
        boxes = []
        try:
            for line in read_lines(file):
                boxes.append(parse(line.split()))
        except InputError as error:
            self.report(file, str(error).removeprefix(f"{file}: "), fatal=True)
        except ValueError as error:
            self.report(file, f"cannot read the line {line[:80]!r}: {error}. Mend it.", fatal=True)
        return boxes


def list_files(folder: Path) -> list[Path]:
    """Every file below `folder`, in a fixed order, less hidden files and our own output."""
    files: list[Path] = []
    seen: set[str] = set()
    ours: set[Path] = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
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


def require_one_split(folder: Path, files: Iterable[Path]) -> None:
    """Refuses files that lie in folders such as train/ and test/ both."""
    splits: dict[str, Path] = {}
    for parent in dict.fromkeys(file.parent for file in files):
        parts = parent.relative_to(folder).parts
        if depth := next((i for i, part in enumerate(parts, 1) if _SPLIT.fullmatch(part)), 0):
            splits.setdefault(parts[depth - 1], folder.joinpath(*parts[:depth]))
    if splits:
        require_one(folder, list(splits.values()))


def twin_folders(folder: Path, old: Iterable[str], new: Iterable[str]) -> list[Path]:
    """Where labels/train has its images/train: `folder` with its last `old` part renamed."""
    parts = folder.parts
    depths = [depth for depth, part in enumerate(parts) if part.lower() in old]
    return [Path(*parts[:d], name, *parts[d + 1 :]) for d in depths[-1:] for name in new]


class ImageFinder:
    """Finds images from names that were written on other machines: with a stale prefix, with
    backslashes, or in another case."""

    def __init__(self) -> None:
        self._listings: dict[str, dict[str, list[str]]] = {}

    def find(self, name: str, roots: Sequence[Path]) -> str | None:
        parts = name.strip().replace("\\", "/").split("/")
        if os.path.isabs(name) and os.path.isfile(name):
            return name
        for start in range(len(parts)):
            for root in roots:
                folder = os.path.normpath(os.path.join(root, *parts[start:-1]))
                if names := self._listing(folder).get(fold(parts[-1])):
                    if parts[-1] in names or len(names) == 1:
                        return os.path.join(folder, parts[-1] if len(names) > 1 else names[0])
                    return None
        return None

    def _listing(self, folder: str) -> dict[str, list[str]]:
        """A folder's images, by folded name with and without the suffix."""
        if folder not in self._listings:
            index = self._listings[folder] = defaultdict(list)
            for name in filter(is_image, os.listdir(folder) if os.path.isdir(folder) else []):
                index[fold(name)].append(name)
                index[fold(os.path.splitext(name)[0])].append(name)
        return self._listings[folder]
