"""Decoded training images, kept for their next use: mosaics and pasting read each many times."""

from PIL import Image

from .image_set import ImageSet


class DecodedImages:
    """Keeps the first images that fit. They are read at random, so evicting would gain nothing."""

    def __init__(self, megabytes: float = 0.0) -> None:
        self._room = megabytes * 2**20
        self._kept: dict[tuple[str, float], Image.Image] = {}

    def __call__(self, images: ImageSet, index: int, least_scale: float) -> Image.Image:
        """The image, which must not be changed in place."""
        key = images.path(index), least_scale if least_scale <= 0.5 else 1.0
        if key in self._kept:
            return self._kept[key]
        image = images.image(index, least_scale)
        if (size := 4 * image.width * image.height) <= self._room:  # Pillow pads RGB to 4 bytes
            self._kept[key], self._room = image, self._room - size
        return image
