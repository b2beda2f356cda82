"""Pascal VOC's XML, in the original layout or as labelling tools leave it."""

import math
import re
from pathlib import Path
from xml.etree import ElementTree

from ...errors import InputError
from ...files import read_bytes, read_lines
from .base import (
    ImageFinder,
    RawBox,
    RawImage,
    Reading,
    photographs,
    require_one,
    require_one_split,
    twin_folders,
    with_suffix,
)

_LABEL_FOLDERS = {"annotations", "annotation", "labels", "xml", "xmls"}
_IMAGE_FOLDERS = ["JPEGImages", "images", "Images", "img"]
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
    labelled = {image.path for image in reading.images}
    for image in photographs(files):
        if str(image) not in labelled:
            reading.report(image, "left out, as it has no XML file.")
    return reading


def read_split(split: Path) -> Reading:
    """Reads the images that a list in ImageSets/ names."""
    root = next(folder.parent for folder in split.parents if folder.name == "ImageSets")
    labels = root / "Annotations"
    return read_files([labels / f"{stem}.xml" for stem in read_lines(split)], labels)


def read_files(label_files: list[Path], folder: Path) -> Reading:
    reading, finder = Reading("voc"), ImageFinder()
    roots = {
        parent: [parent, *twin_folders(parent, _LABEL_FOLDERS, _IMAGE_FOLDERS), parent.parent]
        for parent in {file.parent for file in label_files}
    }
    for file in label_files:
        try:
            xml = ElementTree.fromstring(read_bytes(file).lstrip())
        except (ElementTree.ParseError, InputError, ValueError, LookupError) as error:
            cause = str(error).removeprefix(f"{file}: ")
            reading.report(file, f"cannot be read ({cause}). Mend or remove it.", fatal=True)
            continue
        if xml.tag != "annotation":
            continue
        # Files get renamed in pairs, and the name inside goes stale.
        stated = _text(xml, "filename")
        names = [file.stem + Path(stated).suffix, file.stem, stated]
        path = next(filter(None, (finder.find(name, roots[file.parent]) for name in names)), None)
        stem = file.relative_to(folder).with_suffix("").as_posix()
        width, height = _number(xml, "size/width"), _number(xml, "size/height")
        size = (round(width), round(height)) if width > 0 and height > 0 else None
        boxes = [_box(element) for element in xml.findall("object")]
        if not all(box.name for box in boxes):
            reading.report(file, "an object has no name. Give it its class.", fatal=True)
            continue
        name = Path(path).name if path else stated or file.stem
        reading.images.append(RawImage(path, name, str(file), stem, size, boxes))
    return reading


def _box(element: ElementTree.Element) -> RawBox:
    x1, y1, x2, y2 = (_number(element, f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax"))
    # VOC counts pixels from 1, both ends included. A stray click, or a box in shares of the image,
    # stays as it is, to be reported.
    if x2 > max(x1, 1) and y2 > max(y1, 1):
        x1, y1 = max(x1 - 1, 0), max(y1 - 1, 0)
    difficult = _text(element, "difficult").lower() in ("1", "true")
    return RawBox((x1, y1, x2, y2), _text(element, "name"), difficult=difficult)


def _text(element: ElementTree.Element, tag: str) -> str:
    return element.findtext(tag, "").strip()


def _number(element: ElementTree.Element, tag: str) -> float:
    try:
        return float(_text(element, tag))
    except ValueError:
        return math.nan
