"""KITTI's text files: 15 fields a line, with the class first and the box in fields 5 to 8."""

from pathlib import Path

from ...files import read_bytes
from .base import (
    RawBox,
    RawImage,
    Reading,
    photographs,
    require_one_split,
    twin_folders,
    with_suffix,
)
from .finding import ImageFinder
from .values import numbers, trailing_score

_LABEL_FOLDERS = {"label_2", "labels"}


def read_folder(folder: Path, files: list[Path]) -> Reading | None:
    label_files = [
        file for file in with_suffix(files, ".txt") if file.parent.name.lower() in _LABEL_FOLDERS
    ]
    first = next(filter(None, (read_bytes(file).split() for file in label_files)), [])
    if len(first) < 15 or not first[0][-1:].isalpha():  # YOLO's lines start with a number
        return None
    require_one_split(folder, label_files)
    reading, finder = Reading("kitti"), ImageFinder()
    roots = {
        parent: twin_folders(parent, _LABEL_FOLDERS, ["image_2", "images"])
        for parent in {file.parent for file in label_files}
    }
    for file in label_files:
        path = finder.find(file.stem, roots[file.parent])
        name = Path(path).name if path else file.stem
        reading.images.append(
            RawImage(path, name, str(file), boxes=reading.parse_lines(file, _box))
        )
    places = {root for twins in roots.values() for root in twins}
    reading.report_unlabelled((i for i in photographs(files) if i.parent in places), "label file")
    return reading


def _box(fields: list[str]) -> RawBox:
    if len(fields) not in (15, 16):  # results add a score
        raise ValueError(f"it has {len(fields)} fields, not 15")
    xyxy = tuple(numbers(fields[4:8]))
    if fields[0].lower() == "dontcare":
        return RawBox(xyxy, None, ignore=True)
    return RawBox(xyxy, fields[0], score=trailing_score(fields[15:]))
