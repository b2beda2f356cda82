"""CSV with a row a box, as Roboflow, TensorFlow's tutorials, makesense.ai and Open Images write."""

import csv
import io
import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ...errors import InputError, listing
from ...files import read_start, read_text
from ..image_set import fold
from ..images import is_image
from .base import RawBox, RawImage, Reading, list_names, read_one_of, with_suffix
from .finding import find_images
from .shapes import Corners, from_centre, turned_box
from .values import class_name_of, coordinates, is_set, numbers, score_of, stated_size

SUFFIXES = (".csv", ".tsv")
NEEDS = "A table needs a header with filename, class, xmin, ymin, xmax and ymax."
# A column's headings, the likeliest first, less case, spaces and punctuation.
_HEADINGS = {
    "image": "filename imagepath imagename filepath imagefile image file path img imageid frame",
    "class": "class classname label labelname categoryname category name type classid categoryid",
    "x1": "xmin x1 left xtl bboxx bboxleft x",
    "y1": "ymin y1 top ytl bboxy bboxtop y",
    "x2": "xmax x2 right xbr",
    "y2": "ymax y2 bottom ybr",
    "cx": "xcenter xcentre centerx centrex cx",
    "cy": "ycenter ycentre centery centrey cy",
    "w": "bboxwidth boxwidth w width",
    "h": "bboxheight boxheight h height",
    "width": "imagewidth imgwidth width",
    "height": "imageheight imgheight height",
    "score": "score confidence conf",
    "crowd": "iscrowd isgroupof",
    "difficult": "difficult",
    "rotation": "rotation",
    "unknown turn": "angle theta x3",
    "open images": "isgroupof isoccluded",
}
_BOX_FORMS = [("x1", "y1", "x2", "y2"), ("cx", "cy", "w", "h"), ("x1", "y1", "w", "h")]
_KERAS_COLUMNS = {"image": 0, "x1": 1, "y1": 2, "x2": 3, "y2": 4, "class": 5}


class _Layout(NamedTuple):
    separator: str
    rows_above: int  # the header, and any title above it
    columns: dict[str, int]
    box: tuple[str, ...]


def read_folder(folder: Path, files: list[Path]) -> Reading | None:
    return read_one_of(folder, list(filter(_layout, with_suffix(files, *SUFFIXES))), read_file)


def _rows(text: str, separator: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def _layout(file: Path) -> _Layout | None:
    """From the first row that, with one of the usual separators, names the columns."""
    start = read_start(file).decode("utf-8-sig", errors="replace")
    for separator in ",;\t":
        for index, row in enumerate(islice(_rows(start, separator), 30)):
            headings = [re.sub("[^a-z0-9]", "", cell.lower()) for cell in row]
            columns = {
                key: headings.index(found[0])
                for key, names in _HEADINGS.items()
                if (found := [name for name in names.split() if name in headings])
            }
            for form in _BOX_FORMS:
                if {"image", "class", *form} <= columns.keys():
                    return _Layout(separator, index + 1, columns, form)
            if not index and len(row) == 6 and is_image(row[0]) and _is_keras_row(row):
                return _Layout(separator, 0, _KERAS_COLUMNS, _BOX_FORMS[0])
    return None


def _is_keras_row(row: list[str]) -> bool:
    """Keras RetinaNet's files have no header: a path, four corners and a class, or a path alone."""
    is_number = [bool(re.fullmatch(r"[-\d.,]+", cell)) for cell in row[1:]]
    return not any(row[1:]) or is_number == [True, True, True, True, False]


def read_file(file: Path, folder: Path) -> Reading:
    if not (layout := _layout(file)):
        raise InputError(f"{file}: not a table of boxes. {NEEDS}")
    reading, rows = Reading("csv"), _rows(read_text(file), layout.separator)
    images: dict[str, RawImage] = {}
    try:
        for row in islice(rows, layout.rows_above, None):
            if "".join(row).strip():
                _add_row(row, layout, images, str(file))
    except (ValueError, csv.Error) as error:
        line = getattr(rows, "line_num", "")
        raise InputError(f"{file}: cannot read line {line}: {error}. Mend it.") from None
    reading.images = list(images.values())
    far = (max(box.xyxy) for image in reading.images for box in image.boxes)
    reading.relative = not any(value > 2 for value in far)
    find_images(reading.images, file, folder)
    if "open images" in layout.columns:
        _as_open_images(reading, file, folder)
    places = {os.path.dirname(image.path) for image in reading.images if image.path}
    beside = (os.path.join(place, name) for place in sorted(places) for name in list_names(place))
    reading.report_unlabelled(filter(is_image, beside), f"row in {file.name}")
    return reading


def _add_row(row: list[str], layout: _Layout, images: dict[str, RawImage], file: str) -> None:
    cells = {key: row[at].strip() if at < len(row) else "" for key, at in layout.columns.items()}
    if not (name := cells["image"]):
        raise ValueError("it names no image")
    if name not in images:
        is_own = "w" not in layout.box or layout.columns.get("width") != layout.columns["w"]
        size = stated_size(cells.get("width"), cells.get("height")) if is_own else None
        images[name] = RawImage(None, name, file, size=size)
    if any(cells[key] for key in layout.box):  # a name alone marks a background
        flags = is_set(cells.get("crowd")), is_set(cells.get("difficult"))
        label, score = class_name_of(cells["class"]), score_of(cells.get("score"))
        images[name].boxes.append(RawBox(_corners(cells, layout.box), label, *flags, 0, score))


def _corners(cells: dict[str, str], form: tuple[str, ...]) -> Corners:
    x, y, a, b = coordinates([cells[key] for key in form])
    box: Corners = (x, y, a, b)
    if "w" in form:
        box = from_centre(x, y, a, b) if "cx" in form else (x, y, x + a, y + b)
    degrees, unknown = numbers([cells.get(key) or 0 for key in ("rotation", "unknown turn")])
    if unknown or (degrees and max(box) <= 2):
        raise ValueError("a turned box needs pixels, and a column `rotation` in degrees")
    return turned_box(box, degrees)


def _as_open_images(reading: Reading, file: Path, folder: Path) -> None:
    """Its tables list a whole split, of which users fetch a part, and its classes are codes."""
    absent = [image.name for image in reading.images if not image.path]
    if 0 < len(absent) < len(reading.images):
        reading.report(file, f"left out the images that are not here: {listing(absent)}.")
        reading.images = [image for image in reading.images if image.path]
    places = [file.parent, folder, folder / "metadata", file.parent.parent / "metadata"]
    lists = (place / name for place in places for name in list_names(place))
    names = {
        row[0]: row[1]
        for own in dict.fromkeys(with_suffix(lists, ".csv"))
        if re.search(r"class-descriptions|^classes\.", fold(own.name))
        for row in _rows(read_text(own), ",")
        if len(row) == 2
    }
    for image in reading.images:
        image.boxes = [box._replace(name=names.get(str(box.name), box.name)) for box in image.boxes]
