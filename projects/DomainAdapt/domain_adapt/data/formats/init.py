"""The INIT driving set's text records.

A record is `#` and an index; the image's path; its channels, height and width and one more number;
a zero; the number of boxes; and a line a box: label, x1, y1, x2, y2.
"""

import re
from pathlib import Path

from ...files import read_lines, read_start
from .base import RawBox, RawImage, Reading, with_suffix
from .finding import ImageFinder
from .values import numbers

CLASSES = {"1": "car", "2": "speed-limit sign", "3": "person"}


def holds_records(file: Path) -> bool:
    return bool(re.match(rb"(\xef\xbb\xbf)?\s*#\s*\d+\s*[\r\n]", read_start(file, 64)))


def read_folder(folder: Path, files: list[Path]) -> Reading | None:
    record_files = list(filter(holds_records, with_suffix(files, ".txt")))
    return read_files(record_files) if record_files else None


def read_files(files: list[Path]) -> Reading:
    reading, finder = Reading("init", class_names=list(CLASSES.values())), ImageFinder()
    for file in files:
        for record in re.split(r"^#", "\n".join(read_lines(file)), flags=re.MULTILINE)[1:]:
            try:
                _, name, shape, _, count, *rows = record.splitlines()
                _, height, width = map(int, shape.split()[:3])
                boxes = [
                    RawBox(tuple(numbers([x1, y1, x2, y2])), CLASSES[label])
                    for label, x1, y1, x2, y2, *_ in map(str.split, rows)
                ]
                if len(boxes) != int(count):
                    raise ValueError
            except (ValueError, KeyError):
                index = record.partition("\n")[0].strip()
                reading.report(file, f"record {index} is not in INIT's form. Mend it.", fatal=True)
                continue
            path = finder.find(name, [file.parent, *file.parents[1:3]])
            reading.images.append(RawImage(path, name, str(file), None, (width, height), boxes))
    return reading
