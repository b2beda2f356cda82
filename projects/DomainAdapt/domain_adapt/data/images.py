"""The one image reader. Whatever the file holds, it gives upright 8-bit RGB."""

import os
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache
from importlib import import_module
from math import ceil
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile
from PIL.TiffImagePlugin import PREFIXES as TIFF_PREFIXES
from tifffile import TiffFile, TiffPage

from ..errors import InputError
from . import tiff
from .image_kinds import is_image as is_image
from .image_kinds import unread_kind
from .tones import from_deep, on_plain_ground
from .video import read_frame, split_frame

MAX_PIXELS = 80_000_000
_JPEG_2000_START = b"\xff\x4f\xff\x51"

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


@cache
def _add_heif_and_avif() -> None:
    """Only once such a file is met, since the libraries are slow to load."""
    Image.init()  # or else Pillow's own AVIF plugin, which may lack its codec, replaces this one
    import pillow_avif  # noqa: F401
    import pillow_heif

    pillow_heif.register_heif_opener()


@contextmanager
def _opened(path: str | Path) -> Iterator[tuple[BinaryIO, TiffPage | None]]:
    """The file, and its picture if it is a TIFF. A failure to decode it becomes an ImageError."""
    if kind := unread_kind(path):
        raise ImageError(path, f"is {kind} file, which cannot be read. Save it as PNG or TIFF.")
    try:
        with open(path, "rb") as file, ExitStack() as stack:
            start, page = file.peek(8)[:8], None
            if start[4:] == b"ftyp":  # by content, as phones and browsers also name these .jpg
                _add_heif_and_avif()
            elif start[:4] in TIFF_PREFIXES:
                page, *others = tiff.pictures(stack.enter_context(TiffFile(file)))
                if others:
                    raise _several(path, f"{len(others) + 1} pages")
                _require_within_limit(page.imagewidth, page.imagelength)
            yield file, page
    except Image.DecompressionBombError:
        limit = f"over the limit of {MAX_PIXELS // 10**6} megapixels. Tile or shrink it."
        raise ImageError(path, limit) from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, struct.error) as error:
        cause = "not an image" if isinstance(error, UnidentifiedImageError) else str(error).strip()
        raise ImageError(path, f"cannot be read ({cause}). Replace or remove it.") from None


def _several(path: str | Path, count: str) -> ImageError:
    return ImageError(path, f"has {count}. Save each one that is wanted as a file of its own.")


def _require_within_limit(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError


def _open_in_pillow(file: BinaryIO, page: TiffPage | None) -> ImageFile.ImageFile:
    image = Image.open(file)
    if page is not None:
        image.seek(page.index)
    # A JPEG's further frames are previews, depth maps or the other eye's view.
    elif not isinstance(image, JpegImageFile) and (frames := getattr(image, "n_frames", 1)) > 1:
        raise _several(file.name, f"{frames} frames")
    _require_within_limit(*image.size)
    return image


@contextmanager
def open_image(path: str | Path) -> Iterator[Image.Image]:
    """The values as they are stored, for a mask."""
    with _opened(path) as (file, page):
        yield _open_in_pillow(file, page)


def _orientation(image: Image.Image) -> int:
    image.load()  # Pillow turns a TIFF upright as it loads, and drops the tag
    tag = image.getexif().get(ExifTags.Base.Orientation, 1)
    return tag if tag in _TO_UPRIGHT else 1


@lru_cache(maxsize=8)
def _video_size(video: str, change_time: int) -> tuple[int, int]:
    return read_frame(video, 0).size


def is_plain(path: Path) -> bool:
    """Whether it is a JPEG or PNG in which every tool sees the pixels that we do."""
    if path.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        return False
    with open_image(path) as image:
        is_usual = image.format in ("JPEG", "PNG") and image.mode in ("RGB", "L")
        is_deep = ";16" in str(image.tile[0].args)  # type: ignore[attr-defined]
        return is_usual and not (is_deep or image.has_transparency_data or _orientation(image) > 1)


def inspect_image(path: str | Path) -> ImageInfo:
    """Decodes the whole file, so that damage shows now. A JPEG decodes at 1/8 size."""
    if (frame := split_frame(path))[1] is not None:  # sampling it has decoded it
        return ImageInfo(*_video_size(frame[0], os.stat(frame[0]).st_mtime_ns), 1)
    with _opened(path) as (file, page):
        if page is not None and tiff.is_deep(page):
            return ImageInfo(*_read_deep_tiff(page).size, 1)
        image = _open_in_pillow(file, page)
        width, height = image.size
        if isinstance(image, JpegImageFile):
            image.draft("L", (1, 1))
        orientation = _orientation(image)
    if orientation >= 5:
        width, height = height, width
    return ImageInfo(width, height, orientation)


def read_image(path: str | Path, least_scale: float = 1.0) -> Image.Image:
    """A JPEG decodes faster at a half, a quarter or an eighth, where `least_scale` allows it."""
    video, frame = split_frame(path)
    if frame is not None:
        return read_frame(video, frame)
    with _opened(path) as (file, page):
        if page is not None and tiff.is_deep(page):
            return _read_deep_tiff(page)
        stored = _open_in_pillow(file, page)
        if isinstance(stored, JpegImageFile):
            least = ceil(least_scale * stored.width), ceil(least_scale * stored.height)
            stored.draft(None, least)
        deep = _deep_colours(stored, file)
        if deep is None:
            image = as_upright_rgb(stored)
        else:
            has_alpha = deep.shape[2] in (2, 4)
            image = from_deep(deep[..., :-1], deep[..., -1]) if has_alpha else from_deep(deep)
            image = _upright(image, _orientation(stored))
    image.info.clear()  # a copy that is saved must not be turned again
    return image


def as_upright_rgb(stored: Image.Image) -> Image.Image:
    orientation = _orientation(stored)
    if stored.mode[0] in "IF":
        image = from_deep(np.atleast_3d(np.asarray(stored)))
    elif stored.has_transparency_data:
        image = on_plain_ground(stored.convert("RGBA"))
    else:
        image = stored if stored.mode == "RGB" else stored.convert("RGB")
    return _upright(image, orientation)


def _upright(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TO_UPRIGHT[orientation]) if orientation in _TO_UPRIGHT else image


def _read_deep_tiff(page: TiffPage) -> Image.Image:
    image = from_deep(*tiff.deep_samples(page), inverted=tiff.white_is_zero(page))
    return _upright(image, page.tags.valueof("Orientation", 1))


def _codecs() -> Any:
    return import_module("imagecodecs")  # only deep files need it, and it is slow to load


def _deep_colours(image: ImageFile.ImageFile, file: BinaryIO) -> np.ndarray | None:
    """(H, W, C) with every bit, if the unloaded `image` is one that Pillow would cut to 8 bits."""
    if image.format not in ("PNG", "PPM", "JPEG2000") or image.mode not in ("RGB", "RGBA", "LA"):
        return None
    layout: Any = image.tile[0].args  # a PNG's raw mode, or a PPM's mode and top value
    file.seek(0)
    if image.format == "PNG":
        return _codecs().png_decode(file.read()) if ";16" in layout else None
    if image.format == "PPM":
        if isinstance(layout, str) or layout[-1] <= 255:
            return None
        pixels = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
        return None if pixels is None else pixels[..., ::-1]
    content = file.read()
    depth = content[content.find(_JPEG_2000_START) + 42] & 0x7F  # the SIZ segment's, less 1
    return _codecs().jpeg2k_decode(content) if depth >= 8 else None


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
