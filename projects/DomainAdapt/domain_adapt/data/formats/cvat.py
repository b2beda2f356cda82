"""CVAT's own XML, for images and for video."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from xml.etree.ElementTree import Element

from ...errors import listing
from ...files import read_start, read_xml
from .base import RawBox, RawImage, Reading, expecting, read_one_of, with_suffix
from .finding import find_images
from .shapes import Corners, ellipse, extent, join_parts, turned_box
from .values import class_name_of, coordinates, is_set, numbers, score_of, stated_size

_WITHOUT_AREA = {"points", "polyline", "skeleton"}


def holds_annotations(file: Path) -> bool:
    return bool(re.search(rb"<annotations[\s>]", read_start(file, 1024)))


def read_folder(folder: Path, files: list[Path]) -> Reading | None:
    candidates = list(filter(holds_annotations, with_suffix(files, ".xml")))
    return read_one_of(folder, candidates, read_file)


def read_file(file: Path, folder: Path) -> Reading:
    xml, reading = read_xml(file), Reading("cvat")
    with expecting(file, "CVAT"):
        reading.class_names = [
            class_name_of(label.findtext("name"))
            for label in xml.iterfind("meta/*/labels/label")
            if label.findtext("type") not in ("tag", *_WITHOUT_AREA)
        ]
        for image in xml.iterfind("image"):
            name = "/".join(filter(None, [image.get("subset"), image.attrib["name"]]))
            size = stated_size(image.get("width"), image.get("height"))
            boxes = _boxes(((shape, shape) for shape in image), reading)
            reading.images.append(RawImage(None, name, str(file), None, size, boxes))
        is_video = not reading.images
        if is_video:
            reading.images = _frames(xml, file, reading)
    find_images(reading.images, file, folder)
    if is_video:  # frames may have been sampled
        reading.images = [image for image in reading.images if image.path or image.boxes]
    if len(subsets := {image.get("subset", "") for image in xml.iterfind("image")}) > 1:
        reading.report(file, f"its subsets {listing(sorted(subsets))} are read as one set.")
    return reading


def _frames(xml: Element, file: Path, reading: Reading) -> list[RawImage]:
    """A track has a shape in each frame, and one marked `outside` where its object has left."""
    shapes = defaultdict(list)
    for track in xml.iterfind("track"):
        for shape in track:
            if not is_set(shape.get("outside")):
                shapes[int(shape.attrib["frame"])].append((track, shape))
    size = stated_size(
        *(xml.findtext(f"meta//original_size/{side}") for side in ("width", "height"))
    )
    first, last = (int(xml.findtext(f"meta/*/{end}_frame") or 0) for end in ("start", "stop"))
    return [
        RawImage(None, f"frame_{frame:06d}", str(file), frame, size, _boxes(shapes[frame], reading))
        for frame in sorted({*shapes, *range(first, last + 1)})
    ]


def _boxes(shapes: Iterable[tuple[Element, Element]], reading: Reading) -> list[RawBox]:
    """Each shape comes after the element that has its label: its track, or itself."""
    parts = []
    for owner, shape in shapes:
        if shape.tag in _WITHOUT_AREA:
            reading.non_boxes[shape.tag] += 1
        elif shape.tag != "tag":
            notes = {
                note.get("name", "").lower(): note.text for note in shape.iterfind("attribute")
            }
            box = RawBox(
                _corners(shape),
                class_name_of(owner.attrib["label"]),
                ignore=is_set(notes.get("iscrowd") or notes.get("is_crowd")),
                difficult=is_set(notes.get("difficult")),
                score=score_of(shape.get("score") or notes.get("score")),
            )
            is_part = shape.tag in ("polygon", "mask") and owner.get("group_id") != "0"
            parts.append((owner.get("group_id") if is_part else None, box))
    return join_parts(parts)


def _corners(shape: Element) -> Corners:
    def values(*keys: str) -> list[float]:
        return coordinates([shape.attrib[key] for key in keys])

    (degrees,) = numbers([shape.get("rotation") or 0])
    match shape.tag:
        case "box":
            return turned_box(tuple(values("xtl", "ytl", "xbr", "ybr")), degrees)
        case "ellipse":
            x, y, across, down = values("cx", "cy", "rx", "ry")
            return ellipse(x, y, across, down, degrees)
        case "mask":
            x, y, width, height = values("left", "top", "width", "height")
            return x, y, x + width, y + height
        case "polygon":
            points = coordinates(re.split("[,;]", shape.attrib["points"].strip("; ")))
            return extent(points[::2], points[1::2])
        case "cuboid":
            keys = [f"{corner}{face}" for corner in ("tl", "tr", "bl", "br") for face in "12"]
            return extent(
                values(*(f"x{key}" for key in keys)), values(*(f"y{key}" for key in keys))
            )
    raise ValueError(f"the shape <{shape.tag}> is unknown")
