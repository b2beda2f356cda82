"""Label Studio's JSON and JSON-MIN exports, whose coordinates are in percent."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from ...errors import listing
from ...files import read_bytes, read_json, read_start
from ..images import is_image
from .base import RawBox, RawImage, Reading, expecting, read_one_of, with_suffix
from .finding import find_images
from .shapes import Corners, ellipse, extent, turned_box
from .values import class_name_of, coordinates, is_set, numbers, score_of

_MARKS = (b'"original_width"', b'"rectanglelabels"', b'"polygonlabels"', b'"from_name"')
_UPLOAD_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}-(?=[^/]+$)")


def holds_tasks(file: Path) -> bool:
    start = read_start(file, 4096).lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    if not start.startswith(b"["):  # one task, if any
        return b'"from_name"' in start
    content = read_bytes(file).replace(b"\0", b"")  # the first tasks may have no regions yet
    return any(mark in content for mark in _MARKS)


def read_folder(folder: Path, files: list[Path]) -> Reading | None:
    return read_one_of(folder, list(filter(holds_tasks, with_suffix(files, ".json"))), read_file)


def read_file(file: Path, folder: Path) -> Reading:
    content, reading = read_json(file), Reading("label-studio", relative=True)
    with expecting(file, "Label Studio", "Export it as JSON."):
        tasks = content if isinstance(content, list) else [content]
        regions = [_annotated(task) for task in tasks]
        if not any(regions):
            regions = [_predicted(task) for task in tasks]
        images: dict[str, RawImage] = {}  # JSON-MIN repeats a task for each annotator
        unfinished = []
        for task, own in zip(tasks, regions, strict=True):
            name = _image_name(task["data"] if isinstance(task.get("data"), dict) else task)
            if own is None:
                unfinished.append(name)
            else:
                boxes = [box for region in own if (box := _box(region, reading))]
                images[name] = RawImage(None, name, str(file), boxes=boxes)
    reading.images = list(images.values())
    if unfinished:
        reading.report(file, f"left out the tasks with no annotation: {listing(unfinished)}.")
    find_images(reading.images, file, folder)
    # An upload is stored under a random prefix, which the user's own copy lacks.
    uploads = [i for i in reading.images if not i.path and _UPLOAD_PREFIX.search(i.name)]
    for image in uploads:
        image.name = _UPLOAD_PREFIX.sub("", image.name)
    find_images(uploads, file, folder)
    return reading


def _image_name(data: dict[str, Any]) -> str:
    """From a path, an upload's or a bucket's address, or /data/local-files/?d=<path>."""
    for value in [data.get("image"), *data.values()]:
        if isinstance(value, str):
            address = urlsplit(value.strip())
            for name in *parse_qs(address.query).get("d", []), unquote(address.path), value:
                if is_image(name):
                    return name
    raise ValueError("a task names no image")


def _annotated(task: Any) -> list[Any] | None:
    """The regions of the annotation marked as ground truth, or else of the latest."""
    if not isinstance(task.get("data"), dict):  # JSON-MIN has them under the control's name
        lists = (value for value in task.values() if isinstance(value, list))
        regions = [region for value in lists for region in value if isinstance(region, dict)]
        return regions if regions or task.get("annotation_id") else None
    made = task.get("annotations") or task.get("completions") or []
    if not (made := [entry for entry in made if not is_set(entry.get("was_cancelled"))]):
        return None
    made.sort(key=lambda entry: (is_set(entry.get("ground_truth")), entry.get("updated_at") or ""))
    # A region keeps the score of the prediction that it began as, though a person accepted it.
    return [region | {"score": None} for region in _regions(made[-1])]


def _predicted(task: Any) -> list[Any] | None:
    made = [entry for entry in task.get("predictions") or [] if isinstance(entry, dict)]
    if not made:
        return _annotated(task)
    return [{"score": made[-1].get("score")} | region for region in _regions(made[-1])]


def _regions(annotation: Any) -> list[Any]:
    """In JSON-MIN's flat form. A shape and its label may be two results with one id."""
    regions: dict[Any, dict[str, Any]] = defaultdict(dict)
    for index, result in enumerate(annotation["result"]):
        if "value" in result:  # a relation has none
            shape = [result["value"].get(key) for key in ("x", "y", "points")]
            regions[result.get("id", index), str(shape)] |= result | result["value"]
    return list(regions.values())


def _box(region: dict[str, Any], reading: Reading) -> RawBox | None:
    if not (xyxy := _corners(region)):
        if "rle" in region or "x" in region:
            reading.non_boxes["brush" if "rle" in region else "keypoint"] += 1
        return None
    labels = [value for key, value in region.items() if key.endswith("labels") and value]
    name, *_ = labels[0] if labels else region.get("choices") or [None]
    return RawBox(xyxy, class_name_of(name), score=score_of(region.get("score")))


def _corners(region: dict[str, Any]) -> Corners | None:
    """In shares of the image. Shapes turn in pixels, a rectangle about its first corner."""
    (degrees,) = numbers([region.get("rotation") or 0])
    aspect = 1.0
    if degrees:
        width, height = numbers([region["original_width"], region["original_height"]])
        aspect = width / height
    if "points" in region:
        values = coordinates([value for x, y in region["points"] for value in (x, y)])
        x1, y1, x2, y2 = extent([x * aspect for x in values[::2]], values[1::2])
    elif "radiusX" in region:
        x, y, across, down = coordinates([region[key] for key in ("x", "y", "radiusX", "radiusY")])
        x1, y1, x2, y2 = ellipse(x * aspect, y, across * aspect, down, degrees)
    elif "height" in region or "rectanglelabels" in region:
        x, y, across, down = coordinates([region[key] for key in ("x", "y", "width", "height")])
        box = x * aspect, y, (x + across) * aspect, y + down
        x1, y1, x2, y2 = turned_box(box, degrees, box[:2])
    else:
        return None
    return x1 / aspect / 100, y1 / 100, x2 / aspect / 100, y2 / 100
