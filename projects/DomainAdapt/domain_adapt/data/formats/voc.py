"""Pascal VOC's XML, in the original layout or as labelling tools leave it."""

import math
import os
import re
from pathlib import Path
from xml.etree import ElementTree

from ...errors import InputError
from ...files import read_lines, read_xml
from .base import (
    NameIndex,
    RawBox,
    RawImage,
    Reading,
    expecting,
    list_names,
    photographs,
    require_one,
    require_one_split,
    with_suffix,
)
from .finding import ImageFinder, roots_beside
from .shapes import extent, from_centre, turned_box
from .values import coordinates, is_set, score_of, stated_size

_LABEL_FOLDERS = {"annotations", "annotation", "labels", "xml", "xmls"}
_CLASS_LIST = re.compile(r".+_(train|val|trainval|test)")  # aeroplane_train.txt is no split


def read_folder(folder: Path, files: list[Path]) -> Reading | None:
    label_files = with_suffix(files, ".xml")
    if not label_files:
        return None
    lists = [
        file for file in with_suffix(files, ".txt") if file.parts[-3:-1] == ("ImageSets", "Main")
    ]
    if splits := [file for file in lists if not _CLASS_LIST.fullmatch(file.stem)]:
        return read_split(require_one(folder, splits))

    require_one_split(folder, label_files)
    reading = read_files(label_files, folder)
    if not reading.images and not reading.problems:
        return None
    reading.report_unlabelled(photographs(files), "XML file")
    return reading


def read_split(split: Path) -> Reading | None:
    """Reads the images that a list names, if there are XML files near it."""
    places = [folder.parent for folder in split.parents if folder.name == "ImageSets"][:1]
    for place in places or split.parents[:2]:
        inside = [name for name in list_names(place) if name.lower() in _LABEL_FOLDERS]
        for labels in [*(place / name for name in inside), place]:
            if reading := _read_listed(read_lines(split), labels):
                return reading
    return None


def _read_listed(lines: list[str], labels: Path) -> Reading | None:
    """A line has a stem, as VOC's own do, or the path of an image or of its XML file."""
    index = NameIndex(name for name in list_names(labels) if name.lower().endswith(".xml"))
    files = []
    for line in lines:
        path = line.replace("\\", "/")
        name = path.rpartition("/")[2]
        found = index.matches(name) or index.matches(name.rpartition(".")[0])
        is_nested = name != path and os.path.exists(labels / f"{path}.xml")
        files.append(labels / (f"{path}.xml" if is_nested or len(found) != 1 else found[0]))
    return read_files(files, labels) if any(map(os.path.exists, files)) else None


def read_files(label_files: list[Path], folder: Path) -> Reading:
    reading, finder = Reading("voc"), ImageFinder()
    roots = roots_beside(label_files, _LABEL_FOLDERS)
    for file in label_files:
        try:
            xml = read_xml(file)
            with expecting(file, "VOC", "Mend it."):
                boxes = [_box(element) for element in xml.findall("object")]
        except InputError as error:
            reading.report_refusal(file, error)
            continue
        if xml.tag != "annotation":
            continue
        stated = _text(xml, "filename")
        path = finder.find_paired(file, stated, roots[file.parent])
        stem = file.relative_to(folder).with_suffix("").as_posix()
        size = stated_size(xml.findtext("size/width"), xml.findtext("size/height"))
        if not all(box.name for box in boxes):
            reading.report(file, "an object has no name. Give it its class.", fatal=True)
            continue
        name = Path(path).name if path else stated or file.stem
        reading.images.append(RawImage(path, name, str(file), stem, size, boxes))
    return reading


def _box(element: ElementTree.Element) -> RawBox:
    difficult = is_set(element.findtext("difficult"))
    score = element.findtext("score") or element.findtext("confidence")
    return RawBox(_corners(element), _text(element, "name"), False, difficult, 0, score_of(score))


def _corners(element: ElementTree.Element) -> tuple[float, ...]:
    if (turned := element.find("robndbox")) is not None:  # roLabelImg's, in radians
        x, y, width, height, angle = coordinates(
            [turned.findtext(tag) for tag in ("cx", "cy", "w", "h", "angle")]
        )
        return turned_box(from_centre(x, y, width, height), math.degrees(angle))
    if (box := element.find("bndbox")) is None:  # an outline, as <pt><x> or as <x1>
        points = element.findall("polygon//*")
        xs, ys = (coordinates([p.text for p in points if p.tag[0] == axis]) for axis in "xy")
        return extent(xs, ys)
    x1, y1, x2, y2 = coordinates([box.findtext(tag) for tag in ("xmin", "ymin", "xmax", "ymax")])
    # VOC counts pixels from 1, both ends included. A stray click, or a box in shares of the image,
    # stays as it is, to be reported.
    if x2 > max(x1, 1) and y2 > max(y1, 1):
        x1, y1 = max(x1 - 1, 0), max(y1 - 1, 0)
    return x1, y1, x2, y2


def _text(element: ElementTree.Element, tag: str) -> str:
    return element.findtext(tag, "").strip()
