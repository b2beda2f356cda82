"""A generated domain pair for the demo and the tests: shapes by day, and on a rainy night."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from ..files import write_json

CLASSES = ("disc", "square", "triangle")


def generate_pair(
    folder: Path, *, source: int = 300, target: int = 300, test: int = 100, size: int = 128
) -> Path:
    """Writes source/ and test/ as COCO sets, and target/ as bare images."""
    for seed, (part, count) in enumerate(
        {"source": source, "target": target, "test": test}.items()
    ):
        rng = np.random.default_rng(seed)
        (folder / part).mkdir(parents=True, exist_ok=True)
        images: list[dict[str, Any]] = []
        annotations: list[dict[str, Any]] = []
        for index in range(count):
            pixels, shapes = _scene(size, rng)
            if part != "source":
                pixels = _rainy_night(pixels, rng)
            name = f"{index:04}.jpg"
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
                folder / part / name, quality=92
            )
            images.append({"id": index, "file_name": name, "width": size, "height": size})
            for shape in shapes:
                annotations.append({"id": len(annotations) + 1, "image_id": index, **shape})
        if part != "target":
            categories = [{"id": label, "name": name} for label, name in enumerate(CLASSES, 1)]
            content = {"images": images, "annotations": annotations, "categories": categories}
            write_json(folder / part / "annotations.json", content, indent=None)
    return folder


def _clouds(size: int, cells: int, channels: int, rng: np.random.Generator) -> np.ndarray:
    coarse = rng.random((cells, cells, channels), dtype=np.float32)
    return cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC).reshape(size, size, -1)


def _scene(size: int, rng: np.random.Generator) -> tuple[np.ndarray, list[dict[str, Any]]]:
    pixels = (170 + 60 * _clouds(size, 4, 3, rng)).astype(np.uint8)
    shapes, half = [], size // 2
    for quadrant in rng.permutation(4)[: rng.integers(2, 5)].tolist():
        side = int(rng.uniform(0.35, 0.8) * half)
        x, y = (half * cell + int(rng.integers(half - side)) for cell in divmod(quadrant, 2))
        label, color = int(rng.integers(len(CLASSES))), rng.integers(0, 140, 3).tolist()
        right, bottom = x + side - 1, y + side - 1
        if CLASSES[label] == "disc":
            cv2.circle(pixels, (x + side // 2, y + side // 2), side // 2, color, cv2.FILLED)
        elif CLASSES[label] == "square":
            cv2.rectangle(pixels, (x, y), (right, bottom), color, cv2.FILLED)
        else:
            cv2.fillPoly(
                pixels, [np.array([(x, bottom), (right, bottom), (x + side // 2, y)])], color
            )
        box = [x, y, side, side]
        shapes.append({"category_id": label + 1, "bbox": box, "area": side**2, "iscrowd": 0})
    return pixels, shapes


def _rainy_night(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    size = len(pixels)
    pixels = (pixels // 2 + [0, 10, 40]).astype(np.uint8)
    for x, y in rng.integers(-10, size + 10, (size**2 // 110, 2)).tolist():
        cv2.line(pixels, (x, y), (x + 6, y + 18), (200, 210, 230), lineType=cv2.LINE_AA)
    return pixels + rng.normal(0, 6, pixels.shape)
