"""The one image reader. Whatever the file holds, it gives upright 8-bit RGB."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from ..errors import InputError

IMAGE_SUFFIXES = {
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".tif",
    ".tiff",
    ".webp",
    ".pgm",
    ".ppm",
}
MAX_PIXELS = 80_000_000

_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class ImageError(InputError):
    def __init__(self, path: str | Path, reason: str = "") -> None:
        super().__init__(f"{path}: {reason}" if reason else path)  # loader workers pass one text
        self.reason = reason


class ImageInfo(NamedTuple):
    width: int  # when upright
    height: int
    orientation: int  # the EXIF tag; 1 is stored upright, and 5 to 8 swap the sides

    @property
    def stored_size(self) -> tuple[int, int]:
        return (self.height, self.width) if self.orientation >= 5 else (self.width, self.height)


def is_image(path: str | Path) -> bool:
    return os.path.splitext(path)[1].lower() in IMAGE_SUFFIXES


@contextmanager
def open_image(path: str | Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        limit = f"over the limit of {MAX_PIXELS // 10**6} megapixels. Tile or shrink it."
        raise ImageError(path, limit) from None
    except (OSError, SyntaxError, ValueError) as error:
        cause = "not an image" if isinstance(error, UnidentifiedImageError) else error
        raise ImageError(path, f"cannot be read ({cause}). Replace or remove it.") from None


def _orientation(image: Image.Image) -> int:
    image.load()  # Pillow turns a TIFF upright as it loads, and drops the tag
    tag = image.getexif().get(ExifTags.Base.Orientation, 1)
    return tag if tag in _TO_UPRIGHT else 1


def inspect_image(path: str | Path) -> ImageInfo:
    """Decodes the whole file, so that damage shows now. A JPEG decodes at 1/8 size."""
    with open_image(path) as image:
        width, height = image.size
        image.draft("L", (1, 1))
        orientation = _orientation(image)
    if orientation >= 5:
        width, height = height, width
    return ImageInfo(width, height, orientation)


def read_image(path: str | Path, least_scale: float = 1.0) -> Image.Image:
    """A JPEG decodes faster at a half, a quarter or an eighth, where `least_scale` allows it."""
    with open_image(path) as image:
        image.draft(None, (ceil(least_scale * image.width), ceil(least_scale * image.height)))
        orientation = _orientation(image)
        if image.mode[0] in "IF":
            image = _to_8_bits(np.asarray(image))
        elif image.mode == "P":
            image = image.convert("RGBA")  # straight to RGB, Pillow warns of transparency
        image.load()
        image = image if image.mode == "RGB" else image.convert("RGB")
    image.info.clear()  # a copy that is saved must not be turned again
    return image.transpose(_TO_UPRIGHT[orientation]) if orientation > 1 else image


def _to_8_bits(pixels: np.ndarray) -> Image.Image:
    """Scales by the smallest usual range that holds the values: many sensors put 12 bits in 16."""
    pixels = np.nan_to_num(pixels)
    ranges = [1, 255, 4095, 65535] if pixels.dtype.kind == "f" else [255, 4095, 65535]
    peak = pixels.max()
    white = next((limit for limit in ranges if peak <= limit), peak)
    return Image.fromarray((pixels.clip(0) * np.float32(255 / white)).round().astype(np.uint8))


def turn_boxes_upright(boxes: np.ndarray, info: ImageInfo) -> np.ndarray:
    """Moves (M, 4) boxes that were drawn on the stored pixels onto the upright image."""
    x1, y1, x2, y2 = boxes.T
    if info.orientation >= 5:
        x1, y1, x2, y2 = y1, x1, y2, x2
    if info.orientation in (2, 3, 6, 7):
        x1, x2 = info.width - x2, info.width - x1
    if info.orientation in (3, 4, 7, 8):
        y1, y2 = info.height - y2, info.height - y1
    return np.stack([x1, y1, x2, y2], axis=1)
