"""A labelled set as the files that another tool imports. Its images go beside them."""

from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np
import yaml

from ...files import as_json
from ..image_set import ImageSet
from .coco import as_coco

Files = Iterator[tuple[str, bytes]]  # by their paths below the set's folder


class Writer(NamedTuple):
    image_folder: str
    write: Callable[[ImageSet], Files]  # the set's names are those below that folder


def _objects(images: ImageSet, index: int) -> list[tuple[str, list[float]]]:
    return [(images.class_names[b["label"]], b["xyxy"].tolist()) for b in images.boxes_of(index)]


def _stem(images: ImageSet, index: int) -> PurePosixPath:
    return PurePosixPath(images.name(index)).with_suffix("")


def _element(tag: str, content: Any = (), **attributes: Any) -> ElementTree.Element:
    element = ElementTree.Element(tag, {key: str(value) for key, value in attributes.items()})
    if isinstance(content, list | tuple):
        element.extend(content)
    else:
        element.text = str(content)
    return element


def _fields(**values: Any) -> list[ElementTree.Element]:
    return [_element(tag, value) for tag, value in values.items()]


def _as_xml(root: ElementTree.Element) -> bytes:
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8")


def _coco(images: ImageSet) -> Files:
    names = [images.name(index) for index in range(len(images))]
    content = as_coco(names, images.sizes, images.class_names, images.boxes)
    yield "annotations.json", as_json(content, indent=None)


def _yolo(images: ImageSet) -> Files:
    description = {"train": "images", "val": "images", "names": dict(enumerate(images.class_names))}
    yield "data.yaml", yaml.safe_dump(description, allow_unicode=True, sort_keys=False).encode()
    for index, size in enumerate(images.sizes):
        boxes = images.boxes_of(index)
        near, far = boxes["xyxy"][:, :2] / size, boxes["xyxy"][:, 2:] / size
        rows = zip(boxes["label"], np.hstack([(near + far) / 2, far - near]), strict=True)
        lines = (f"{label} {' '.join(f'{x:.7f}' for x in row)}\n" for label, row in rows)
        yield f"labels/{_stem(images, index)}.txt", "".join(lines).encode()


def _voc(images: ImageSet) -> Files:
    """VOC counts whole pixels from 1, both ends included."""
    stems = [_stem(images, index) for index in range(len(images))]
    yield "ImageSets/Main/default.txt", "".join(f"{stem}\n" for stem in stems).encode()
    for index, (width, height) in enumerate(images.sizes.tolist()):
        objects = []
        for name, box in _objects(images, index):
            x1, y1, x2, y2 = map(round, box)
            edges = _fields(xmin=x1 + 1, ymin=y1 + 1, xmax=max(x2, x1 + 2), ymax=max(y2, y1 + 2))
            notes = _fields(name=name, pose="Unspecified", truncated=0, difficult=0, bndbox=edges)
            objects.append(_element("object", notes))
        size = _fields(width=width, height=height, depth=3)
        head = _fields(folder="JPEGImages", filename=images.name(index), size=size, segmented=0)
        yield f"Annotations/{stems[index]}.xml", _as_xml(_element("annotation", head + objects))


def _cvat(images: ImageSet) -> Files:
    """CVAT for images 1.1."""
    labels = [_element("label", _fields(name=name, attributes=[])) for name in images.class_names]
    task = _fields(size=len(images), mode="annotation", labels=labels)
    parts = _fields(version="1.1", meta=_fields(task=task))
    for index, (width, height) in enumerate(images.sizes.tolist()):
        boxes = []
        for name, box in _objects(images, index):
            edges = dict(zip(("xtl", "ytl", "xbr", "ybr"), np.round(box, 2), strict=True))
            boxes.append(_element("box", label=name, source="auto", occluded=0, z_order=0, **edges))
        place = {"id": index, "name": images.name(index), "width": width, "height": height}
        parts.append(_element("image", boxes, **place))
    yield "annotations.xml", _as_xml(_element("annotations", parts))


def _label_studio(images: ImageSet) -> Files:
    """Tasks with pre-annotations, and the labelling interface that they are for."""
    labels = [_element("Label", value=name) for name in images.class_names]
    controls = [
        _element("Image", name="image", value="$image"),
        _element("RectangleLabels", labels, name="label", toName="image"),
    ]
    yield "label_config.xml", _as_xml(_element("View", controls))
    tasks = []
    for index, (width, height) in enumerate(images.sizes.tolist()):
        common = {"from_name": "label", "to_name": "image", "type": "rectanglelabels"}
        common |= {"original_width": width, "original_height": height}
        regions = []
        for number, (name, (x1, y1, x2, y2)) in enumerate(_objects(images, index)):
            percent = 100 * np.array([x1, y1, x2 - x1, y2 - y1]) / ([width, height] * 2)
            value = dict(zip(("x", "y", "width", "height"), percent.round(5).tolist(), strict=True))
            value |= {"rotation": 0, "rectanglelabels": [name]}
            regions.append({"id": f"{index}-{number}", **common, "value": value})
        data = {"image": f"/data/local-files/?d={quote(f'images/{images.name(index)}')}"}
        tasks.append(
            {"data": data, "predictions": [{"model_version": "domainadapt", "result": regions}]}
        )
    yield "tasks.json", as_json(tasks, indent=None)


WRITERS = {
    "coco": Writer("images", _coco),
    "yolo": Writer("images", _yolo),
    "voc": Writer("JPEGImages", _voc),
    "cvat": Writer("images", _cvat),
    "label-studio": Writer("images", _label_studio),
}
