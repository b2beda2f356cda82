"""Detectron2's dataset dicts, for the sets that other code put in its catalog."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from detectron2.structures import BoxMode

from .base import RawBox, RawImage, Reading


def read_records(name: str, records: Iterable[Any], class_names: Sequence[str]) -> Reading:
    reading = Reading("catalog", class_names=list(class_names))
    for record in records:
        path = Path(record["file_name"]).absolute()
        size = (record["width"], record["height"]) if "width" in record else None
        image = RawImage(str(path), path.name, name, record.get("image_id"), size)
        for entry in record.get("annotations", []):
            if not 0 <= entry["category_id"] < len(class_names):
                message = f"class {entry['category_id']} of {path.name} is not in thing_classes."
                reading.report(name, message, fatal=True)
                continue
            box = [float(value) for value in entry["bbox"]]
            xyxy = BoxMode.convert(box, entry["bbox_mode"], BoxMode.XYXY_ABS)
            flags = bool(entry.get("iscrowd")), bool(entry.get("difficult"))
            image.boxes.append(RawBox(tuple(xyxy), class_names[entry["category_id"]], *flags))
        reading.images.append(image)
    return reading
